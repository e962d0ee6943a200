"""A Protobuf schema's files, from what a registry gives: descriptors in Base64, or .proto text."""

import re
import subprocess
import sys
import tempfile
from base64 import b64decode
from importlib import import_module
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

MAIN = "disa/record.proto"

_CONFLUENT = "confluent_kafka.schema_registry.confluent"
_CONFLUENT_MODULES = {
    "confluent/meta.proto": f"{_CONFLUENT}.meta_pb2",
    "confluent/type/decimal.proto": f"{_CONFLUENT}.types.decimal_pb2",
    "confluent/types/decimal.proto": f"{_CONFLUENT}.types.decimal_pb2",
}
_WELL_KNOWN = re.compile(r"google/(protobuf|type)/\w+\.proto")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_COMPILING_S = 30


def proto_files(schema: str, references: dict[str, str]) -> dict[str, Any]:
    """By name, each after those that it imports. The last is `MAIN`."""
    given, files = references | {MAIN: schema}, dict[str, Any]()

    def add(name: str) -> None:
        if name in files:
            return
        text = given.get(name, "").strip()
        is_text = bool(text) and not _BASE64.fullmatch(text)
        file = (
            None if is_text else FileDescriptorProto.FromString(b64decode(text) or _built_in(name))
        )
        for imported in file.dependency if file else _IMPORT.findall(text):
            if file or imported in given or _module_of(imported):  # or it is in a comment
                add(imported)
        files[name] = file or _compiled(text, files)
        files[name].name = name

    add(MAIN)
    return files


def _module_of(name: str) -> str | None:
    if _WELL_KNOWN.fullmatch(name):
        return name.removesuffix(".proto").replace("/", ".") + "_pb2"
    return _CONFLUENT_MODULES.get(name)


def _built_in(name: str) -> bytes:
    """Serialisers do not register the well-known types."""
    if (module := _module_of(name)) is None:
        raise ValueError(f"it imports {name}, which is not among its references")
    return bytes(import_module(module).DESCRIPTOR.serialized_pb)


def _compiled(text: str, imports: dict[str, Any]) -> Any:
    """protoc runs as a process of its own, so that its complaints can be read."""
    with tempfile.TemporaryDirectory(prefix="disa-") as folder:
        Path(folder, "schema.proto").write_text(text, encoding="utf-8")
        Path(folder, "in").write_bytes(FileDescriptorSet(file=imports.values()).SerializeToString())
        options = "-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", "schema.proto"
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *options]
        run = subprocess.run(
            command, cwd=folder, capture_output=True, timeout=_COMPILING_S, check=False
        )
        if run.returncode:
            raise ValueError(f"protoc refuses it: {run.stderr.decode(errors='replace')}")
        return FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]
