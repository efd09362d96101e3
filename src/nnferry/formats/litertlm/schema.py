"""The container: a prefix, a FlatBuffer that lists the sections, and the sections. One of those is a protobuf."""

import struct

from nnferry.wire import flat_schema, proto_schema

MAGIC = b"LITERTLM"
VERSION = (1, 7, 0)
PREFIX = struct.Struct("<8s3I4xQ")  # the magic, the version, and the header's end
SECTION_ALIGNMENT = 16 << 10

HEADER = flat_schema.Schema(
    root="Header",
    enums={"SectionType": "u8 NONE TFLITE_MODEL=3 METADATA=5 TOKENIZER_JSON"},
    unions={"Item": "UInt8 Int8 UInt16 Int16 UInt32 Int32 Float32 Bool Text"},
    tables={
        "Header": "Entries system; Sections sections",
        "Entries": "Pair[] entries",
        "Sections": "Section[] objects",
        "Section": "Pair[] items; u64 begin end; SectionType type",
        "Pair": "str key; Item value",
        "Text": "str value",
    },
)

METADATA = proto_schema.Schema(
    "litertlm",
    """
Metadata: 1 start_token Token, 2 stop_tokens Token[], 5 max_num_tokens int32, 6 llm_model_type ModelType,
    7 jinja_prompt_template string
Token: 1 token_ids TokenIds
TokenIds: 1 ids int32[] packed
ModelType: 1 generic_model GenericModel
GenericModel: 3 image_enabled bool
""",
)
