"""Validates data against an annotation with pydantic, and adds the annotations that pydantic lacks."""

import copy
import dataclasses
import inspect
import operator
import sys
from collections import abc
from collections.abc import Callable, Iterator
from functools import partial, reduce
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

import pydantic
import typing_extensions
from pydantic_core import ErrorDetails, PydanticCustomError

from poolmgr.wire.codec import Malformed

# Nothing has checked the fields of a dataclass that a service returns, so instances are validated too.
_CONFIG = pydantic.ConfigDict(arbitrary_types_allowed=True, revalidate_instances="always")
_MAX_FIELDS = 20
_MAX_KEY = 40
_WITHOUT_THE_VALUE = {  # pydantic's own messages for these quote the input
    "union_tag_invalid": "{discriminator} should be one of {expected_tags}",
    "uuid_parsing": "Input should be a valid UUID",
    "bytes_invalid_encoding": "Input should be valid {encoding}",
    "zoneinfo_str": "Input should be the name of a time zone",
}


def converter(annotation: Any, subject: str) -> Callable[[Any], Any]:
    """Return a function that converts a value, or raises Malformed and names the fields of `subject`."""
    if annotation is Any:
        return lambda value: value
    try:
        # Pydantic takes no settings for a dataclass, but passes them on from a tuple around it.
        adapter = pydantic.TypeAdapter(tuple[_supported(annotation, ())], config=_CONFIG)  # type: ignore[misc,arg-type,var-annotated]
        adapter.rebuild(raise_errors=True)
    except (NameError, pydantic.PydanticUserError) as error:
        reason = str(error).partition("\n")[0]
        raise TypeError(f"{inspect.formatannotation(annotation)} cannot be validated: {reason}") from None
    validate = adapter.validator.validate_python
    models = set(_models_in(annotation, ())) if subject == "result" else None

    def convert(value: Any) -> Any:
        try:
            value = validate((value,), by_name=True)[0]
            return _narrowed(value, models) if models else value
        except pydantic.ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)
            named = [_describe(subject, problem) for problem in problems[:_MAX_FIELDS]]
            if len(problems) > _MAX_FIELDS:
                named.append(f"and {len(problems) - _MAX_FIELDS} more")
            raise Malformed("; ".join(named)) from None
        except Exception as error:  # pydantic reports only a validator's ValueError and AssertionError
            raise Malformed(f"{subject}: its validation raised {type(error).__name__}") from None

    return convert


def _models_in(annotation: Any, outer: tuple[type, ...]) -> Iterator[type[pydantic.BaseModel]]:
    """Yield the pydantic models that an annotation names, outside of other models."""
    parts = get_args(annotation)
    if isinstance(annotation, type) and annotation not in outer and annotation is not pydantic.BaseModel:
        if issubclass(annotation, pydantic.BaseModel):
            yield annotation
        elif dataclasses.is_dataclass(annotation) or typing_extensions.is_typeddict(annotation):
            parts, outer = tuple(get_type_hints(annotation).values()), (*outer, annotation)
    for part in parts:
        yield from _models_in(part, outer)


def _narrowed(value: Any, models: set[type[pydantic.BaseModel]]) -> Any:
    """Drop the fields that subclasses of these models add. An annotation may leave them out on purpose."""
    if isinstance(value, pydantic.BaseModel):
        cls = next((base for base in type(value).__mro__ if base in models), type(value))
        if cls is not type(value) and issubclass(cls, pydantic.BaseModel):
            return cls.model_construct(**{name: getattr(value, name) for name in cls.model_fields})
    elif type(value) in (list, tuple):
        return type(value)(_narrowed(item, models) for item in value)
    elif type(value) is dict:
        return {key: _narrowed(item, models) for key, item in value.items()}
    elif dataclasses.is_dataclass(value):
        value = copy.copy(value)
        for field in filter(lambda field: field.init, dataclasses.fields(value)):
            object.__setattr__(value, field.name, _narrowed(getattr(value, field.name), models))
    return value


def _describe(subject: str, problem: ErrorDetails) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:_MAX_KEY]}" for step in problem["loc"][1:])
    template = _WITHOUT_THE_VALUE.get(problem["type"])
    message = template.format_map(problem.get("ctx", {})) if template else problem["msg"]
    return f"{subject}{''.join(steps)}: {message}"


def _supported(annotation: Any, outer: tuple[type, ...]) -> Any:
    """Replace the parts of an annotation that pydantic cannot check. `outer` holds the classes around it."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if "numpy" in sys.modules and origin is sys.modules["numpy"].ndarray:
        scalar = next(iter(get_args(arguments[1])), Any) if len(arguments) == 2 else Any
        return Annotated[Any, pydantic.PlainValidator(partial(_to_array, scalar))]
    if isinstance(origin, typing_extensions.TypeAliasType) and origin.__name__ == "NDArray":
        return _supported(origin.__value__[arguments] if arguments else origin.__value__, outer)
    if isinstance(annotation, type) and annotation not in outer:
        if typing_extensions.is_typeddict(annotation):
            return _supported_typed_dict(annotation, (*outer, annotation))
        if dataclasses.is_dataclass(annotation) and not pydantic.dataclasses.is_pydantic_dataclass(
            annotation
        ):
            return _supported_dataclass(annotation, (*outer, annotation))
    if not arguments or origin is Literal:
        return annotation
    if origin is Annotated:
        return Annotated[_supported(arguments[0], outer), *arguments[1:]]
    replaced = tuple(_supported(argument, outer) for argument in arguments)
    if origin is abc.Iterable:  # pydantic would check its items only as the service reads them
        origin = list
    elif replaced == arguments:
        return annotation
    if origin is UnionType:
        return reduce(operator.or_, replaced)
    return origin[replaced if len(replaced) > 1 else replaced[0]]


def _supported_typed_dict(cls: Any, outer: tuple[type, ...]) -> Any:
    """Copy a TypedDict if need be. Before Python 3.12, pydantic takes only that of typing_extensions."""
    hints = get_type_hints(cls, include_extras=True)
    fields = {name: _supported(hint, outer) for name, hint in hints.items()}
    if fields == hints and not (is_typeddict(cls) and sys.version_info < (3, 12)):
        return cls
    for name in cls.__optional_keys__:
        if get_origin(fields[name]) is not typing_extensions.Required:
            fields[name] = typing_extensions.NotRequired[fields[name]]
    twin = typing_extensions.TypedDict(cls.__name__, fields)  # type: ignore[misc]
    return pydantic.with_config(getattr(cls, "__pydantic_config__", _CONFIG))(twin)


def _supported_dataclass(cls: Any, outer: tuple[type, ...]) -> Any:
    """If a dataclass has a field that pydantic cannot check, check a copy, and build the class from it."""
    hints = get_type_hints(cls, include_extras=True)
    fields = [
        (field.name, _supported(hints[field.name], outer), copy.copy(field))
        for field in dataclasses.fields(cls)
        if field.init
    ]
    if all(hint == hints[name] for name, hint, _ in fields):
        return cls

    def as_map(value: Any) -> Any:
        return {name: getattr(value, name) for name, _, _ in fields} if isinstance(value, cls) else value

    twin = dataclasses.make_dataclass(cls.__name__, fields)
    build = pydantic.AfterValidator(lambda checked: cls(**vars(checked)))
    return Annotated[twin, pydantic.BeforeValidator(as_map), build]


def _to_array(scalar: Any, value: Any) -> Any:
    """Convert an array or nested lists to an array of `scalar`. A float may be rounded, but nothing else."""
    import numpy

    def refusal(wanted: str) -> PydanticCustomError:
        return PydanticCustomError("array_type", "Input should be {wanted}", {"wanted": wanted})

    if not isinstance(value, numpy.ndarray | numpy.generic | list | tuple):
        raise refusal("an array")
    try:
        array = numpy.asanyarray(value)
    except ValueError:
        raise refusal("an array whose rows have one length") from None
    if array.dtype.hasobject:
        raise refusal("an array of numbers, text or times")
    scalar = get_origin(scalar) or scalar  # as in floating[Any]
    if scalar is Any or not isinstance(scalar, type) or issubclass(array.dtype.type, scalar):
        return array
    general: dict[type, type] = {numpy.floating: numpy.float64, numpy.integer: numpy.int64}
    target = general.get(scalar, scalar)
    if target in numpy.sctypeDict.values() and array.dtype.kind in "biuf":
        kind = numpy.dtype(target).kind
        cast: numpy.ndarray[Any, Any]
        with numpy.errstate(all="ignore"):
            if kind in "fc" and (numpy.isinf(cast := array.astype(target)) == numpy.isinf(array)).all():
                return cast
            if kind in "biu" and ((cast := array.astype(target)) == array).all():
                return cast
    raise refusal(f"an array of {scalar.__name__}")
