"""The adapter kit: all that an adapter imports. docs/adapters.md shows how to write one.

An adapter says where to attach (`Feature`, `Route`, `Seam`) and how to translate (`Format`). The
kit does the patching, and runs each call under its hooks (`ActiveRun`).
"""

from ..core.internal import (
    Action,
    ConfigError,
    EmbeddingCall,
    HookError,
    ModelCall,
    Operation,
    Plan,
    ProviderCall,
    Reject,
    Retrieval,
    Run,
    Signal,
    Step,
    Stop,
    ToolCall,
    Usage,
    add_known,
    add_metadata,
    chain_of,
    current,
    entered,
    field,
    is_from_hook,
    limit,
    note_chunk,
    outcomes,
    refuse_unseen,
    run_sync,
    set_pause_key,
    set_prompt_parts,
    set_resume_key,
    steps_taken,
    text_of,
)
from .active_run import ActiveRun, inside
from .adapter import Adapter
from .attachment import Attachment, Spans, joined
from .bodies import JsonBody
from .calls import note_exception, noting_exceptions
from .capabilities import ALL_CALLS, Capability
from .client_adapter import ClientAdapter
from .formats import (
    DELIVERED,
    Format,
    InvalidArguments,
    Reading,
    ResponseStream,
    StreamFormat,
    UnknownTool,
    at_step_limit,
    record,
    refusal,
)
from .framework import Framework
from .hosted import refuse_hosted
from .origins import Origin
from .parameters import request_attributes, server_attributes
from .patching import Patches
from .private import peek
from .progress import Halt
from .providers import gateway_model, provider_name, unconfirmed_tier
from .recorders import sending_call
from .requests import Followed, Request, note_retry, note_unpriced, polled_response
from .responses import Response, ResponseFormat
from .seams import Feature, Route, Seam
from .turns import Turn
from .wrappers import Call, during

__all__ = [
    "ALL_CALLS",
    "DELIVERED",
    "Action",
    "ActiveRun",
    "Adapter",
    "Attachment",
    "Call",
    "Capability",
    "ClientAdapter",
    "ConfigError",
    "EmbeddingCall",
    "Feature",
    "Followed",
    "Format",
    "Framework",
    "Halt",
    "HookError",
    "InvalidArguments",
    "JsonBody",
    "ModelCall",
    "Operation",
    "Origin",
    "Patches",
    "Plan",
    "ProviderCall",
    "Reading",
    "Reject",
    "Request",
    "Response",
    "ResponseFormat",
    "ResponseStream",
    "Retrieval",
    "Route",
    "Run",
    "Seam",
    "Signal",
    "Spans",
    "Step",
    "Stop",
    "StreamFormat",
    "ToolCall",
    "Turn",
    "UnknownTool",
    "Usage",
    "add_known",
    "add_metadata",
    "at_step_limit",
    "chain_of",
    "current",
    "during",
    "entered",
    "field",
    "gateway_model",
    "inside",
    "is_from_hook",
    "joined",
    "limit",
    "note_chunk",
    "note_exception",
    "note_retry",
    "note_unpriced",
    "noting_exceptions",
    "outcomes",
    "peek",
    "polled_response",
    "provider_name",
    "record",
    "refusal",
    "refuse_hosted",
    "refuse_unseen",
    "request_attributes",
    "run_sync",
    "sending_call",
    "server_attributes",
    "set_pause_key",
    "set_prompt_parts",
    "set_resume_key",
    "steps_taken",
    "text_of",
    "unconfirmed_tier",
]
