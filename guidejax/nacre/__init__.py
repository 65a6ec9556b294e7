"""A nacre-like composite in tension: elastic grains joined by cohesive interfaces."""

lazy from guidejax.nacre.curves import STRAIN as STRAIN
lazy from guidejax.nacre.curves import properties as properties
lazy from guidejax.nacre.curves import target as target
lazy from guidejax.nacre.models import model as model
lazy from guidejax.nacre.parameters import space as space
lazy from guidejax.nacre.simulation import Analysis as Analysis
lazy from guidejax.nacre.simulation import ConvergenceWarning as ConvergenceWarning
lazy from guidejax.nacre.simulation import analyse as analyse
lazy from guidejax.nacre.simulation import dataset as dataset
lazy from guidejax.nacre.simulation import simulate as simulate
lazy from guidejax.nacre.specimen import Specimen as Specimen
lazy from guidejax.nacre.targets import paper_targets as paper_targets
lazy from guidejax.nacre.targets import unseen_targets as unseen_targets

__all__ = [name for name in dir() if not name.startswith("_")]
