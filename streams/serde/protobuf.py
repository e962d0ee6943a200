"""Protobuf messages as plain values, read with the schema that wrote them.

Fields have their names in the .proto file. Protobuf's own mapping to JSON will not do: it writes
64-bit numbers as text, and fails on an `Any` or a bad string in a field that nobody reads.
"""

from base64 import b64decode
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from importlib import import_module
from io import BytesIO
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass

from streams.serde.values import unscaled_number

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CONFLUENT = "confluent_kafka.schema_registry.confluent"
_CONFLUENT_MODULES = {
    "confluent/meta.proto": f"{_CONFLUENT}.meta_pb2",
    "confluent/type/decimal.proto": f"{_CONFLUENT}.types.decimal_pb2",
    "confluent/types/decimal.proto": f"{_CONFLUENT}.types.decimal_pb2",
}
_WRAPPERS = "google/protobuf/wrappers.proto"
_Convert = Callable[[Any], Any]


class ProtobufReader:
    """Takes the file and its imports as the registry gives them: descriptors in Base64."""

    def __init__(self, schema: str, references: dict[str, str]) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        self._references = references
        self._added: set[str] = set()
        self._file = FileDescriptorProto.FromString(b64decode(schema))
        self._add("disa/record.proto", self._file)
        self._message_class = cache(self._find_class)
        self._fields = cache(self._plan)

    def __call__(self, payload: bytes) -> Any:
        """The payload starts with the path to its message's type within the file."""
        stream = BytesIO(payload)
        path = tuple([_zigzag(stream) for _ in range(_zigzag(stream))]) or (0,)
        return self._plain(self._message_class(path).FromString(stream.read()))

    def _add(self, name: str, file: Any) -> None:
        for imported in file.dependency:
            if imported not in self._added:
                self._added.add(imported)
                self._add(imported, self._imported(imported))
        file.name = name
        if not name.startswith("google/protobuf/"):
            _strings_as_bytes(file.message_type)
        self._pool.Add(file)

    def _imported(self, name: str) -> Any:
        """Serialisers do not register the well-known types."""
        if name in self._references:
            return FileDescriptorProto.FromString(b64decode(self._references[name]))
        module = _CONFLUENT_MODULES.get(name)
        if module is None and name.startswith(("google/protobuf/", "google/type/")):
            module = name.removesuffix(".proto").replace("/", ".") + "_pb2"
        if module is None:
            raise ValueError(f"it imports {name}, which is not among its references")
        return FileDescriptorProto.FromString(import_module(module).DESCRIPTOR.serialized_pb)

    def _find_class(self, path: tuple[int, ...]) -> Any:
        names, messages = [self._file.package], self._file.message_type
        for index in path:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return GetMessageClass(self._pool.FindMessageTypeByName(".".join(filter(None, names))))

    def _plain(self, message: Any) -> dict[str, Any]:
        defaults, converters = self._fields(message.DESCRIPTOR)
        values: dict[str, Any] = defaults.copy()
        for field, value in message.ListFields():
            name = field.name
            convert = converters.get(name)
            values[name] = value if convert is None else convert(value)
        return values

    def _plan(self, descriptor: Any) -> tuple[dict[str, Any], dict[str, _Convert]]:
        """What a field is when it is not on the wire, and how to convert it when it is."""
        defaults: dict[str, Any] = {}
        converters: dict[str, _Convert] = {}
        for field in descriptor.fields:
            one = self._element(field)
            if field.message_type and field.message_type.GetOptions().map_entry:
                defaults[field.name] = {}
                converters[field.name] = _map_of(self._element(field.message_type.fields[1]))
            elif field.is_repeated:
                defaults[field.name], converters[field.name] = [], _list_of(one)
            else:
                converters[field.name] = one
                # A 0 that proto3 leaves off the wire may never have been set, so it is absent.
                # False and an enum's first name are no amounts, and `where` needs them.
                is_flag = field.type in (field.TYPE_BOOL, field.TYPE_ENUM)
                if field.has_default_value or (is_flag and not field.has_presence):
                    defaults[field.name] = one(field.default_value)
        return defaults, converters

    def _element(self, field: Any) -> _Convert:
        if field.enum_type is not None:
            names = {value.number: value.name for value in field.enum_type.values}
            return lambda number: names.get(number, number)
        if field.message_type is None:
            return _text if field.type == field.TYPE_BYTES else _same
        if field.message_type.file.name == _WRAPPERS:
            return lambda wrapper: wrapper.value
        return _WELL_KNOWN.get(field.message_type.full_name, self._plain)


def _zigzag(stream: BytesIO) -> int:
    number = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1)
    raise ValueError("the path to the message's type is damaged")


def _strings_as_bytes(messages: Iterable[Any]) -> None:
    """The two are the same on the wire, but the parser refuses a string that is not UTF-8."""
    for message in messages:
        for field in message.field[message.options.map_entry :]:  # a map's key cannot be bytes
            if field.type == FieldDescriptorProto.TYPE_STRING and not field.default_value:
                field.type = FieldDescriptorProto.TYPE_BYTES
        _strings_as_bytes(message.nested_type)


def _same(value: Any) -> Any:
    return value


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")


def _list_of(convert: _Convert) -> _Convert:
    return lambda values: [convert(value) for value in values]


def _map_of(convert: _Convert) -> _Convert:
    return lambda values: {str(key): convert(values[key]) for key in values}


def _moment(timestamp: Any) -> datetime | int:
    try:
        return _EPOCH + timedelta(seconds=timestamp.seconds, microseconds=timestamp.nanos // 1000)
    except OverflowError:
        return int(timestamp.seconds)


def _money(money: Any) -> dict[str, Any]:
    """JMESPath cannot add, so `amount` is given beside the parts."""
    amount = float(money.units + Decimal(money.nanos).scaleb(-9))
    parts = {"units": money.units, "nanos": money.nanos, "amount": amount}
    return parts | {"currency_code": _text(money.currency_code)}


def _struct(struct: Any) -> dict[str, Any]:
    return {key: _value(struct.fields[key]) for key in struct.fields}


def _value(value: Any) -> Any:
    held = value.WhichOneof("kind")
    if held == "struct_value":
        return _struct(value.struct_value)
    if held == "list_value":
        return [_value(element) for element in value.list_value.values]
    return None if held in (None, "null_value") else getattr(value, held)


_WELL_KNOWN: dict[str, _Convert] = {
    "google.protobuf.Timestamp": _moment,
    "google.protobuf.Struct": _struct,
    "google.protobuf.Value": _value,
    "google.type.Money": _money,
    "confluent.type.Decimal": lambda decimal: unscaled_number(decimal.value, decimal.scale),
}
