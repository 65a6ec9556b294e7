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

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
