"""What a primitive declares about itself. Transforms and the compiler go by this, and never by its name."""

import enum


class PrimitiveKind(enum.Flag):
    """One way of treating axes, out of `STRUCTURES`, and any of the traits after them: `REDUCTION | LINEAR`."""

    POINTWISE = enum.auto()
    """Operands broadcast, and each element of the result depends only on theirs at that place."""
    REDUCTION = enum.auto()
    """It collapses the param `axis`, and treats the positions along the other axes separately."""
    ALONG_AXIS = enum.auto()
    """The same, but the result keeps that axis, at any length."""
    STACKED = enum.auto()
    """It works on matrices. Axes before them are a stack, whose members it treats separately."""
    DATA_MOVEMENT = enum.auto()
    """It only moves data or works out where to. Every policy lets NumPy run it."""
    WHOLE = enum.auto()
    """It promises nothing about axes, so a batch takes a call for each member."""
    OPAQUE = enum.auto()
    """Like `WHOLE`, and only the host may run it, on real values. No engine is asked, under any policy."""

    LINEAR = enum.auto()
    """It is linear in its first operand, whatever the others hold."""
    BILINEAR = enum.auto()
    """It is linear in each of its first two operands."""
    SELECTION = enum.auto()
    """Each element of the result is one operand's, and only that operand gets its cotangent."""


POINTWISE, REDUCTION, ALONG_AXIS, STACKED, DATA_MOVEMENT, WHOLE, OPAQUE, LINEAR, BILINEAR, SELECTION = PrimitiveKind
STRUCTURES = POINTWISE | REDUCTION | ALONG_AXIS | STACKED | DATA_MOVEMENT | WHOLE | OPAQUE
