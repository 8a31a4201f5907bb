"""The fields of proto/inference.proto and proto/tandem.proto that this package uses.

They live in a pool of their own, since tritonclient puts the same names in protobuf's default one.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is "[repeated] TYPE NAME NUMBER". A map is a list of its entries, as on the wire.
FIELDS = {
    "ServerReadyRequest": [],
    "ServerReadyResponse": ["bool ready 1"],
    "ModelReadyRequest": ["string name 1"],
    "ModelReadyResponse": ["bool ready 1"],
    "RepositoryIndexRequest": [],
    "RepositoryIndexResponse": ["repeated ModelIndex models 1"],
    "ModelIndex": ["string name 1"],
    "StatusRequest": [],
    "StatusResponse": [
        "uint32 queued_jobs 7",
        "uint32 running_jobs 8",
        "uint32 max_batch 13",
        "uint64 max_message_bytes 14",
    ],
    "ModelMetadataRequest": ["string name 1", "string version 2"],
    "ModelMetadataResponse": ["repeated Tensor inputs 4", "repeated Tensor outputs 5"],
    "Tensor": ["string name 1", "string datatype 2", "repeated int64 shape 3"],
    "DescribeModelRequest": ["string name 1", "string version 3"],
    "DescribeModelResponse": [
        "uint32 version 20",
        "string revision 21",
        "Preprocess preprocess 3",
        "repeated string labels 4",
        "repeated string columns 5",
        "repeated InputRange inputs 6",
        "repeated OutputClasses outputs 7",
        "string protocol 8",
        "string reveal 9",
        "Texts texts 10",
        "repeated Categories categories 30",
        "bool categories_required 31",
        "bool categories_incomplete 32",
    ],
    "Categories": [
        "uint32 column 1",
        "repeated string texts 2",
        "repeated double numbers 3",
        "CategoryRule unseen 4",
        "CategoryRule missing 5",
    ],
    "CategoryRule": ["bool taken 1", "double code 2"],
    "Preprocess": [
        "uint32 resize_shorter 1",
        "uint32 resize_height 2",
        "uint32 resize_width 3",
        "uint32 crop_height 4",
        "uint32 crop_width 5",
        "string interpolation 6",
        "double scale 7",
        "uint32 channel_count 8",
        "repeated double mean 9",
        "repeated double std 10",
    ],
    "InputRange": [
        "double low 2",
        "double high 3",
        "bool takes_missing 4",
        "string role 5",
        "string coded_datatype 6",
    ],
    "OutputClasses": ["repeated string classes 2", "bool for_each_token 3"],
    "Texts": ["repeated uint32 lengths 1", "uint32 pad_id 2", "bool pads_last 3"],
    "ModelInferRequest": [
        "string model_name 1",
        "string model_version 2",
        "repeated ParametersEntry parameters 4",
        "repeated Tensor inputs 5",
        "repeated RequestedOutput outputs 6",
        "repeated bytes raw_input_contents 7",
    ],
    "RequestedOutput": ["string name 1"],
    "ParametersEntry": ["string key 1", "InferParameter value 2"],
    "InferParameter": [
        "bool bool_param 1",
        "int64 int64_param 2",
        "string string_param 3",
        "double double_param 4",
    ],
    "InferResponse": ["Progress progress 1", "ModelInferResponse result 2"],
    "Progress": ["string phase 1", "double fraction 2"],
    "ModelInferResponse": [
        "repeated ParametersEntry parameters 4",
        "repeated Tensor outputs 5",
        "repeated bytes raw_output_contents 6",
    ],
    "GenerateRequest": [
        "string model 1",
        "string version 2",
        "bytes prompt 3",
        "repeated uint32 prompt_ids 4",
        "repeated ChatMessage messages 5",
        "uint32 max_tokens 6",
        "double temperature 7",
        "repeated bytes stop 8",
        "bool ignore_end 9",
        "string conversation 10",
        "double top_p 11",
        "bool logprobs 12",
        "uint32 top_logprobs 13",
        "bool has_seed 14",
        "uint64 seed 15",
    ],
    "ChatMessage": ["string role 1", "bytes content 2"],
    "GenerateResponse": [
        "bytes text 1",
        "repeated uint32 tokens 2",
        "repeated TokenScore logprobs 3",
        "GenerationSummary summary 4",
        "string revision 6",
    ],
    "TokenScore": [
        "uint32 token 1",
        "bytes spelling 2",
        "double logprob 3",
        "repeated TokenScore likeliest 4",
    ],
    "GenerationSummary": [
        "string finish_reason 1",
        "uint32 prompt_tokens 2",
        "uint32 cached_tokens 3",
        "string conversation 5",
        "double seconds 6",
        "uint64 bytes 7",
        "uint64 rounds 8",
    ],
}

_INFERENCE, _TANDEM = "inference.GRPCInferenceService", "tandem.v1.Tandem"

# Each call's service, request and response.
CALLS = {
    name: (service, f"{name}Request", f"{name}Response")
    for service, names in [
        (_INFERENCE, ["ServerReady", "ModelReady", "RepositoryIndex", "ModelMetadata"]),
        (_TANDEM, ["Status", "DescribeModel", "Generate"]),
    ]
    for name in names
} | {"Infer": (_TANDEM, "ModelInferRequest", "InferResponse")}
STREAMS = ("Infer", "Generate")


def _make_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="client.proto", syntax="proto3")
    for message, lines in FIELDS.items():
        fields = file.message_type.add(name=message).field
        for line in lines:
            *repeated, kind, name, number = line.split()
            added = fields.add(name=name, number=int(number))
            added.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in FIELDS:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in FIELDS
    }


CLASSES = _make_classes()
