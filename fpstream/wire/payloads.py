"""What every incoming payload shares: msgpack or JSON in, a typed record or a named fault out."""

import re
from typing import Generic, TypeVar

import msgspec

from fpstream.model import limits
from fpstream.model.errors import BadMessageError
from fpstream.model.wording import in_plain_words

T = TypeVar("T")

is_id = re.compile(limits.ID_PATTERN).fullmatch
MSGPACK_MAP = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])  # the first bytes that one can have
MAX_CAUSE = 200  # characters; a cause may quote the payload


class Parser(Generic[T]):
    def __init__(self, record: type[T]) -> None:
        self._msgpack, self._json = msgspec.msgpack.Decoder(record), msgspec.json.Decoder(record)

    def __call__(self, payload: bytes) -> T:
        try:
            return (self._msgpack if payload and payload[0] in MSGPACK_MAP else self._json).decode(payload)
        except msgspec.ValidationError as error:
            raise BadMessageError("field", in_plain_words(str(error))[:MAX_CAUSE]) from None
        except (ValueError, TypeError, OverflowError, msgspec.DecodeError) as error:
            cause = f"neither a msgpack map nor a JSON object: {str(error)[:MAX_CAUSE]}"
            raise BadMessageError("encoding", cause) from None
        except RecursionError:
            raise BadMessageError("limit", "the payload is nested too deeply") from None
