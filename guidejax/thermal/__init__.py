"""Porous microstructures with a given thermal conductivity, each checked by finite elements.

Where to start reading:

    measuring    measurement -> batches -> fem -> conjugate_gradients, elements, preconditioners
    generating   generation -> refusals, search -> refinement; model -> generators
    training     training -> inspection, adversarial -> critic; synthetic -> placement
    files        folders (images and volumes), saving (models and checkpoints)

Words that have one meaning throughout:

    image               Pixels, or in most places voxels too. True is solid.
    pore                A piece of the second phase, whether it is empty or a filler.
    empty conductivity  What an image would conduct if its pores were empty; see `maxwell`.
    surface             Where a pore meets the solid.
    wall                The solid between two pores, measured in the pixels of an image.
    gap                 The distance between two ellipsoids before they are drawn in pixels.
    field               A smooth function that is positive in the solid; see `fields`.
    layout              What a generator gives: a geometry that can be drawn as a field.
    request             What a user asks for.
    condition           The same in the numbers that the networks read.
    reach               The empty conductivities that a model can be asked for.
"""

lazy from guidejax.thermal.batches import Measurement as Measurement
lazy from guidejax.thermal.data import Microstructures as Microstructures
lazy from guidejax.thermal.data import tiles as tiles
lazy from guidejax.thermal.folders import measure_files as measure_files
lazy from guidejax.thermal.folders import read_folder as read_folder
lazy from guidejax.thermal.folders import read_image as read_image
lazy from guidejax.thermal.folders import read_images as read_images
lazy from guidejax.thermal.folders import read_volume as read_volume
lazy from guidejax.thermal.generation import Generated as Generated
lazy from guidejax.thermal.generation import generate as generate
lazy from guidejax.thermal.measurement import conductivity as conductivity
lazy from guidejax.thermal.measurement import flux as flux
lazy from guidejax.thermal.measurement import measure as measure
lazy from guidejax.thermal.measurement import tensor as tensor
lazy from guidejax.thermal.model import ThermalModel as ThermalModel
lazy from guidejax.thermal.model import load as load
lazy from guidejax.thermal.pores import morphology as morphology
lazy from guidejax.thermal.synthetic import dataset as dataset
lazy from guidejax.thermal.tensors import principal_axes as principal_axes
lazy from guidejax.thermal.training import train as train

__all__ = [name for name in dir() if not name.startswith("_")]
