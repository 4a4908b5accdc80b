"""Stands in for MNN's converter, and takes no model."""


def mnnconvert(arguments):
    print("These Op Not Support")
