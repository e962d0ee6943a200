"""Protobuf messages as plain values, read with the schema that wrote them.

Fields have their names in the .proto file. Protobuf's own mapping to JSON will not do: it writes
64-bit numbers as text, and fails on an `Any` or a bad string in a field that nobody reads.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from io import BytesIO
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from google.protobuf.message_factory import GetMessageClass

from streams.messages.inputs import MAX_DEPTH, MAX_VALUES
from streams.serde.limits import too_many_values
from streams.serde.proto_files import proto_files
from streams.serde.values import unscaled_number

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WRAPPERS = "google/protobuf/wrappers.proto"
_Convert = Callable[[Any], Any]


class ProtobufReader:
    def __init__(self, schema: str, references: dict[str, str]) -> None:
        self.tags: dict[str, set[str]] = {}
        """By the name of each field that has any."""
        self._pool = descriptor_pool.DescriptorPool()
        for name, self._file in proto_files(schema, references).items():
            if not name.startswith("google/protobuf/"):
                self._prepare(self._file.extension, self._file.message_type)
            self._pool.Add(self._file)
        self._message_class = cache(self._find_class)
        self._fields = cache(self._plan)
        self._values = 0

    def __call__(self, payload: bytes) -> Any:
        """The payload starts with the path to its message's type within the file."""
        stream, self._values = BytesIO(payload), 0
        path = tuple([_zigzag(stream) for _ in range(min(_zigzag(stream), MAX_DEPTH))]) or (0,)
        return self._plain(self._message_class(path).FromString(stream.read()))

    def _prepare(self, fields: Iterable[Any], messages: Iterable[Any]) -> None:
        """Reads strings as bytes. On the wire they are the same, but a string must be UTF-8."""
        for field in fields:
            if field.type == FieldDescriptorProto.TYPE_STRING and not field.default_value:
                field.type = FieldDescriptorProto.TYPE_BYTES
            if field.HasField("options"):
                self.tags.setdefault(field.name, set()).update(_tags(field.options))
        for message in messages:
            own = message.field[message.options.map_entry :]  # a map's key cannot be bytes
            self._prepare([*own, *message.extension], message.nested_type)

    def _find_class(self, path: tuple[int, ...]) -> Any:
        names, messages = [self._file.package], self._file.message_type
        for index in path:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return GetMessageClass(self._pool.FindMessageTypeByName(".".join(filter(None, names))))

    def _plain(self, message: Any) -> dict[str, Any]:
        defaults, converters = self._fields(message.DESCRIPTOR)
        values: dict[str, Any] = defaults.copy()
        self._count(1 + len(values))
        for field, value in message.ListFields():
            name = field.name
            convert = converters.get(name)
            self._count(len(value) if field.is_repeated else 1)
            values[name] = value if convert is None else convert(value)
        return values

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise too_many_values()

    def _plan(self, descriptor: Any) -> tuple[dict[str, Any], dict[str, _Convert]]:
        """What a field is when it is not on the wire, and how to convert it when it is."""
        defaults: dict[str, Any] = {}
        converters: dict[str, _Convert] = {}
        for field in (*descriptor.fields, *self._pool.FindAllExtensions(descriptor)):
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
        if field.message_type.name == "VariableScaleDecimal":  # Debezium's
            return _decimal
        return _WELL_KNOWN.get(field.message_type.full_name, self._plain)


def _zigzag(stream: BytesIO) -> int:
    number = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1)
    raise ValueError("the path to the message's type is damaged")


def _tags(options: Any) -> list[str]:
    from confluent_kafka.schema_registry.confluent import meta_pb2

    known = type(options).FromString(options.SerializeToString())  # now with that extension
    return list(known.Extensions[meta_pb2.field_meta].tags)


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


def _decimal(decimal: Any) -> object:
    return unscaled_number(decimal.value, decimal.scale)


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
    "confluent.type.Decimal": _decimal,
}
