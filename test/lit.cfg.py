"""Configuration for lit. Run it on the build folder's copy: `lit build/test`."""

import os

import lit.formats

config.name = "llvmjit"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.environment["PATH"] = os.pathsep.join([*config.tool_dirs, os.environ["PATH"]])
