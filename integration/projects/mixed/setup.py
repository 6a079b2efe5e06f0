"""Builds the C source as an extension, with the compiler that Python was built with."""

from setuptools import Extension, setup

setup(name="label", py_modules=[], ext_modules=[Extension("label", ["label.c"])])
