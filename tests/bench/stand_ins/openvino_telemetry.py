"""Stands in for the package by which OpenVINO reports its use."""
