"""Saves the state that a plugin keeps in plain attributes, where `state_dict` does not look.

Numbers, tensors, arrays and containers of them are saved. Any other state that changes would be lost, and is refused.
"""

import hashlib
import inspect
import io
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from rlpipe.config.validation import Settings
from rlpipe.errors import PluginError
from rlpipe.plugins import is_built_in
from rlpipe.preprocess.base import Preprocessor
from rlpipe.preprocess.clock import is_clock_tensor

_SCALARS = (bool, int, float, str, bytes, type(None), torch.dtype)
_COLLECTIONS = {each.__name__: each for each in (list, tuple, set, frozenset)}
_MAPPINGS = {each.__name__: each for each in (dict, Counter, OrderedDict)}
_FACTORIES = {each.__name__: each for each in (int, float, list, set, dict, Counter)}  # of a defaultdict
_OF_EVERY_MODULE = vars(nn.Module()).keys()
_STATELESS = b""  # the digest of a plain function, or of a resource such as an open file


class UnsavedStateError(PluginError):
    """A plugin changes state that no checkpoint can hold."""


class _NotPlainError(Exception):
    """A value is neither a number, a tensor, an array nor a container of them."""


class AttributeState:
    """Follows the attributes of the user's modules within `root`, from how they stand now.

    Args:
        try_pure_methods: Calls what must not depend on earlier calls. An attribute that this assigns anew is a note of
            the last call, as libraries' augmentations keep, and so need not be saved.
        without: A submodule that saves its own attributes.
    """

    def __init__(
        self,
        root: nn.Module,
        device: torch.device,
        try_pure_methods: Callable[[], None] | None = None,
        without: nn.Module | None = None,
    ) -> None:
        self._root = root
        self._device = device
        self._try_pure_methods = try_pure_methods
        self._without = without
        self._trainable = {name: parameter.requires_grad for name, parameter in self._parameters().items()}
        self._first_digests: dict[str, bytes] = {}
        self._first_values: dict[str, Any] = {}  # of those that a `state_dict` leaves out while they are unchanged
        self._shared = {name: digest_of(value) for name, value in _class_attributes(self._modules())}
        self.notice_new()

    def notice_new(self) -> None:
        """Takes the attributes that have appeared since as they stand now. A learner's `setup` creates some."""
        for name, owner, attribute in _attributes(self._modules()):
            if name not in self._first_digests:
                self._first_digests[name] = digest_of(getattr(owner, attribute))
                with suppress(_NotPlainError):
                    encoded = _encode(getattr(owner, attribute))
                    if not _holds_tensors(encoded):
                        self._first_values[name] = encoded

    def changed(self) -> set[str]:
        digests = {name: digest_of(getattr(owner, each)) for name, owner, each in _attributes(self._modules())}
        return {name for name, digest in digests.items() if digest != self._first_digests.get(name)}

    def state_dict(self) -> dict[str, Any]:
        """Returns what has changed, as tensors and plain values.

        Tensors that have not changed are in it too, since they may be random. That leaves out the root's own, because
        a learner may have derived those from a budget that is raised later.
        """
        for name, value in _class_attributes(self._modules()):
            if digest_of(value) != self._shared.get(name):
                raise UnsavedStateError(
                    f"{name} belongs to the class, so every run in a process would share it and no checkpoint would "
                    f"hold it. Create self.{name.rpartition('.')[2]} in __init__ or setup."
                )
        saved, changed = {}, self.changed()
        unsavable = []
        for name, owner, attribute in _attributes(self._modules()):
            value = getattr(owner, attribute)
            try:
                encoded = _encode(value)
            except _NotPlainError as error:
                if name in changed and digest_of(value) != _STATELESS:
                    unsavable.append((owner, attribute, value, str(error)))
                continue
            if name in changed or (owner is not self._root and _holds_tensors(encoded)):
                saved[name] = encoded
        if unsavable and self._try_pure_methods:
            self._try_pure_methods()
        for owner, attribute, value, kind in unsavable:
            if getattr(owner, attribute) is value:
                raise UnsavedStateError(
                    f"self.{attribute} of {type(owner).__name__} changes during training, but a checkpoint cannot "
                    f"hold a {kind}. Keep that state in numbers, tensors, arrays or containers of them, or in an "
                    "object that has state_dict and load_state_dict and exists by the end of setup."
                )
        for name, parameter in self._parameters().items():
            if parameter.requires_grad != self._trainable.get(name, parameter.requires_grad):
                saved[f"{name}.requires_grad"] = parameter.requires_grad
        return saved

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Goes back to a `state_dict`, also from a later state."""
        for name, owner, attribute in list(_attributes(self._modules())):
            if name not in self._first_digests and name not in saved:
                delattr(owner, attribute)
        trainable = {f"{name}.requires_grad": flag for name, flag in self._trainable.items()}
        self.assign(self._first_values | trainable | saved)

    def assign(self, saved: dict[str, Any]) -> None:
        """Sets those attributes that a part of a `state_dict` has."""
        owners = dict(_owners(self._modules()))
        parameters = self._parameters()
        for name, encoded in saved.items():
            path, _, attribute = name.rpartition(".")
            if path in parameters:
                parameters[path].requires_grad_(encoded)
            elif path in owners:
                _assign(owners[path], attribute, _decode(encoded, self._device))

    def _modules(self) -> dict[str, nn.Module]:
        return dict(self._root.named_modules(memo=None if self._without is None else {self._without}))

    def _parameters(self) -> dict[str, nn.Parameter]:
        left_out = set() if self._without is None else set(self._without.parameters())
        return {name: parameter for name, parameter in self._root.named_parameters() if parameter not in left_out}


def move_attributes(root: nn.Module, device: torch.device) -> None:
    """Moves the tensors that `Module.to` leaves behind."""
    for _, owner, attribute in _attributes(dict(root.named_modules())):
        with suppress(_NotPlainError):
            encoded = _encode(getattr(owner, attribute))
            if any(isinstance(leaf, Tensor) and leaf.device != device for leaf in tree_leaves(encoded)):
                setattr(owner, attribute, _decode(encoded, device))


def find_helpers(root: nn.Module, known: dict[str, Any], without: nn.Module | None = None) -> dict[str, Any]:
    """Adds to `known` all that has a `state_dict` and is no submodule, such as an optimiser in a list.

    `without` is a submodule that saves its own.
    """
    found = dict(known)
    seen = {id(each) for each in (*found.values(), *root.modules())}

    def search(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if hasattr(value, "load_state_dict"):
            if id(value) not in seen and not isinstance(value, type | AttributeState):
                yield name, value
        elif isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            items = value.items() if isinstance(value, dict) else enumerate(value)
            for key, item in items:
                yield from search(f"{name}.{key}", item)

    for prefix, module in root.named_modules(memo=None if without is None else {without}):
        for name, value in vars(module).items():
            found |= search(f"{prefix}.{name}".lstrip("."), value)
    return found


def load_helpers(helpers: dict[str, Any], saved: dict[str, Any]) -> None:
    """Loads each helper that `saved` has a state for."""
    for name in helpers.keys() & saved.keys():
        helpers[name].load_state_dict(saved[name])
        if isinstance(helpers[name], torch.optim.Optimizer):
            lay_out_like_parameters(helpers[name])


def lay_out_like_parameters(optimizer: torch.optim.Optimizer) -> None:
    """Gives an optimiser's state the memory layout of its parameters.

    Fused optimisers walk a weight and its state in the order of memory, and loaded state keeps its stored order.
    """
    for parameter, state in optimizer.state.items():
        if not isinstance(state, dict):
            continue
        for name, value in state.items():
            if isinstance(value, Tensor) and value.ndim == 4 and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def digest_of(value: Any) -> bytes:
    """Returns a digest that changes when any value within `value` does, unless something else checkpoints that."""
    with suppress(_NotPlainError):
        value = _encode(value)
    if inspect.isroutine(value) and not getattr(value, "__closure__", None):
        return _STATELESS
    try:
        _Tracer(file := io.BytesIO()).dump(value)
    except Exception:
        return _STATELESS
    return hashlib.sha256(file.getvalue()).digest()


class _Tracer(pickle.Pickler):
    """Pickles only in order to compare, so a number can stand for whatever pickle cannot take or should not see."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (bool, int, float, list, type(None)):
            return None
        if type(value) in (str, bytes):  # pickle would tell one object that is used twice from two equal ones
            return int.from_bytes(hashlib.sha256(repr(value).encode()).digest())
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            data = b"" if value.is_meta else value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
            return int.from_bytes(hashlib.sha256(data).digest()) + hash(value.shape)
        if isinstance(value, torch.Generator):
            return [value.get_state()]
        if inspect.isgenerator(value):
            return [value.gi_frame.f_lasti, dict(value.gi_frame.f_locals)] if value.gi_frame else 0
        if inspect.isfunction(value) and value.__closure__:
            return [cell.cell_contents for cell in value.__closure__]
        saved_elsewhere = isinstance(value, nn.Parameter) or hasattr(value, "load_state_dict")
        is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
        return 0 if saved_elsewhere or is_code or type(value).__module__.startswith("rlpipe.") else None


def _owners(modules: dict[str, nn.Module]) -> Iterator[tuple[str, Any]]:
    """Yields by their paths the stages, the user's modules, the layers in those, and a learner subclass's options."""
    within_the_users: set[nn.Module] = set()
    for path, module in modules.items():
        if isinstance(module, Preprocessor) or not is_built_in(type(module)):
            within_the_users.update(module.modules())
            if isinstance(options := vars(module).get("options"), Settings):
                yield f"{path}.options".lstrip("."), options
        if module in within_the_users:
            yield path, module


def _attributes(modules: dict[str, nn.Module]) -> Iterator[tuple[str, Any, str]]:
    """Of torch's and rlpipe's own layers it yields the numbers alone, such as a dropout's `p`. They keep the rest."""
    for path, owner in _owners(modules):
        is_layer = isinstance(owner, nn.Module) and is_built_in(type(owner))
        for attribute in sorted(vars(owner).keys() - _OF_EVERY_MODULE):
            value = vars(owner)[attribute]
            if not is_clock_tensor(value) and (not is_layer or _is_setting(value)):
                yield f"{path}.{attribute}".lstrip("."), owner, attribute


def _is_setting(value: Any) -> bool:
    return type(value) in _SCALARS or (type(value) is tuple and all(map(_is_setting, value)))


def _class_attributes(modules: dict[str, nn.Module]) -> Iterator[tuple[str, Any]]:
    classes = {each for module in modules.values() for each in type(module).__mro__[:-1] if not is_built_in(each)}
    for owner in classes:
        for name, value in vars(owner).items():
            if not name.startswith(("__", "_abc_")) and not inspect.isroutine(value):
                yield f"{owner.__name__}.{name}", value


def _assign(owner: Any, attribute: str, value: Any) -> None:
    """Keeps the object that is there if it can, since an optimiser or another attribute may refer to it."""
    current = vars(owner).get(attribute)
    if attribute in vars(owner) and digest_of(current) == digest_of(value):
        return
    if isinstance(current, Tensor) and current.requires_grad and current.is_leaf:
        current.data.copy_(value)
    elif isinstance(current, defaultdict) and isinstance(value, defaultdict):  # its factory may be any function
        current.clear()
        current.update(value)
    elif isinstance(value, defaultdict) and value.default_factory is None:
        raise UnsavedStateError(f"self.{attribute} of {type(owner).__name__} is a defaultdict. Create it in setup.")
    else:
        setattr(owner, attribute, value)


def _encode(value: Any, nested: bool = False) -> Any:
    """Returns a scalar or a tensor as it is, and anything else as a list that begins with the name of its type."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is Tensor:
        return value.detach()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject and not value.dtype.names:
        name = "array" if isinstance(value, np.ndarray) else "number"
        return [name, value.dtype.str, list(value.shape), value.tobytes()]
    if kind is complex:
        return ["complex", value.real, value.imag]
    if kind is torch.Size:
        return ["Size", *value]
    if kind is deque:
        return ["deque", value.maxlen, *(_encode(item, True) for item in value)]
    if kind in _COLLECTIONS.values():
        items = [_encode(item, True) for item in value]
        if isinstance(value, set | frozenset):
            items.sort(key=repr)
        return [kind.__name__, *items]
    if kind in _MAPPINGS.values() or kind is defaultdict:
        pairs = [[_encode(key, True), _encode(item, True)] for key, item in value.items()]
        if kind is not defaultdict:
            return [kind.__name__, *pairs]
        if nested and _factory_name(value) is None:
            raise _NotPlainError("defaultdict that has a function as its factory and is inside a container")
        return ["defaultdict", _factory_name(value), *pairs]
    raise _NotPlainError(kind.__name__)


def _decode(encoded: Any, device: torch.device) -> Any:
    if isinstance(encoded, Tensor):
        return encoded.to(device, copy=True)
    if not isinstance(encoded, list):
        return encoded
    name, *parts = encoded
    if name in ("array", "number"):
        array = np.frombuffer(parts[2], parts[0]).reshape(parts[1]).copy()
        return array if name == "array" else array[()]
    if name == "complex":
        return complex(*parts)
    if name == "Size":
        return torch.Size(parts)
    if name == "deque":
        return deque((_decode(item, device) for item in parts[1:]), parts[0])
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](_decode(item, device) for item in parts)
    pairs = parts[1:] if name == "defaultdict" else parts
    items = {_decode(key, device): _decode(item, device) for key, item in pairs}
    return defaultdict(_FACTORIES.get(parts[0]), items) if name == "defaultdict" else _MAPPINGS[name](items)


def _factory_name(mapping: defaultdict[Any, Any]) -> str | None:
    return next((name for name, factory in _FACTORIES.items() if mapping.default_factory is factory), None)


def _holds_tensors(encoded: Any) -> bool:
    return any(isinstance(leaf, Tensor) or leaf == "array" for leaf in tree_leaves(encoded))
