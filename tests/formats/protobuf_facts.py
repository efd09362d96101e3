"""Compares a declared protobuf message, and all that it reaches, with the official one."""


def field_facts(field):
    oneof = field.containing_oneof and field.containing_oneof.name
    is_map = field.message_type and field.message_type.GetOptions().map_entry
    values = field.enum_type and {value.name: value.number for value in field.enum_type.values}
    default = None if field.is_repeated else field.default_value
    return field.name, field.type, field.is_repeated, field.is_packed, default, oneof, is_map, values


def assert_same_messages(ours, official, seen=None):
    seen = set() if seen is None else seen
    if (ours.full_name, official.full_name) in seen:
        return
    seen.add((ours.full_name, official.full_name))
    declared, expected = ({field.number: field_facts(field) for field in side.fields} for side in (ours, official))
    assert declared == expected, f"{official.full_name}: {declared} != {expected}"
    for field in ours.fields:
        if field.message_type:
            assert_same_messages(field.message_type, official.fields_by_number[field.number].message_type, seen)
