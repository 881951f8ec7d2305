"""The `.spc` file: arrays in the safetensors format, with a description in JSON. Nothing in a file is ever run.

Each class that can be saved turns itself into arrays and a description. `sumprod.load` opens a file of any kind.
"""

from sumprod.storage.circuits import pack_circuit, unpack_circuit
from sumprod.storage.container import kind_of, reading, write_tensors
from sumprod.storage.records import pack_schema, unpack_schema

__all__ = ["kind_of", "pack_circuit", "pack_schema", "reading", "unpack_circuit", "unpack_schema", "write_tensors"]
