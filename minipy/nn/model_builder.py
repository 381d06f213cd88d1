"""Models that are put together from layers, which make their parameters at the first call."""

from minipy.nn._builder.layer import Layer
from minipy.nn._builder.model import Model
from minipy.nn._builder.module import Add, Module, Mul, Sequential, Sub
from minipy.nn._builder.updater import Updater

__all__ = ["Add", "Layer", "Model", "Module", "Mul", "Sequential", "Sub", "Updater"]
