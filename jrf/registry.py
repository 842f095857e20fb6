"""Discovery of plugins, and lookup of their components by name."""

import importlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar, cast, get_args

import pluggy

from jrf import hookspecs
from jrf.errors import InputError, PluginWarning

Component = TypeVar("Component")
Hook = Callable[[], Mapping[str, Callable[..., Component]]]

BUILT_IN = "jrf"
KINDS: dict[Hook[Any], tuple[str, Any]] = {
    hookspecs.jrf_mixture_families: ("mixture family", hookspecs.Family),
    hookspecs.jrf_cost_terms: ("cost term", hookspecs.CostTerm),
    hookspecs.jrf_transform_models: ("transform model", hookspecs.TransformModel),
    hookspecs.jrf_matchers: ("matcher", hookspecs.Matcher),
    hookspecs.jrf_fusion_rules: ("fusion rule", hookspecs.Rule),
    hookspecs.jrf_metrics: ("metric", hookspecs.Metric),
    hookspecs.jrf_placements: ("placement", hookspecs.Placement),
    hookspecs.jrf_file_formats: ("file format", hookspecs.FileFormat),
}


@dataclass
class Catalogue:
    """Factories by hook, name and owner, and why each broken plugin failed."""

    factories: dict[Hook[Any], dict[str, dict[str, Callable[..., Any]]]] = field(
        default_factory=lambda: {hook: {} for hook in KINDS}
    )
    origins: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    made: dict[Hook[Any], list[Any]] = field(default_factory=dict)

    def add(self, owner: str, origin: str, plugin: object) -> None:
        """Take all of a plugin's components, or raise and take none."""
        if owner in self.origins:
            raise ValueError(
                f"The entry point of {origin} has the name of {self.origins[owner]}'s."
            )
        manager = pluggy.PluginManager("jrf")
        manager.add_hookspecs(hookspecs)
        manager.register(plugin, owner)
        manager.check_pending()  # a misspelt hook
        offered = [
            (hook, name, factory)
            for hook in KINDS
            for mapping in getattr(manager.hook, hook.__name__)()
            for name, factory in mapping.items()
        ]
        for _, name, factory in offered:
            if not isinstance(name, str) or ":" in name or not callable(factory):
                raise TypeError(f"{name!r} must be a name without a colon, and give a factory.")
        self.origins[owner] = origin
        for hook, name, factory in offered:
            self.factories[hook].setdefault(name, {})[owner] = factory


@cache
def built_in() -> Catalogue:
    found = Catalogue()
    found.add(BUILT_IN, "built in", importlib.import_module("jrf.plugins"))
    return found


@cache
def installed() -> Catalogue:
    """Third parties' components. Finding them is slow, so it waits for a name that needs it."""
    from importlib.metadata import entry_points

    found = Catalogue(origins={BUILT_IN: "jrf"})
    for entry in entry_points(group="jrf"):
        try:
            origin = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
            found.add(entry.name, origin, entry.load())
        except (Exception, SystemExit) as error:
            found.failures[entry.name] = reason = f"{type(error).__name__}: {error}"
            warnings.warn(f"The plugin {entry.name} was skipped. {reason}", PluginWarning, 2)
    return found


@dataclass(frozen=True)
class Offer:
    """A component, where it comes from, and how to ask for it if its name is not enough."""

    kind: str
    name: str
    owner: str
    origin: str
    note: str


def offers() -> list[Offer]:
    """Every component, by kind and name."""
    found, catalogues = [], (built_in(), installed())
    origins = {**installed().origins, **built_in().origins}
    for hook, (kind, _) in KINDS.items():
        for name in names(hook):
            owners = [owner for each in catalogues for owner in each.factories[hook].get(name, ())]
            for owner in owners:
                others = ", ".join(each for each in owners if each != owner)
                clash = others and owner != BUILT_IN
                note = f"{others} has this name too. Say {owner}:{name}." if clash else ""
                found.append(Offer(kind, name, owner, origins[owner], note))
    return found


def names(hook: Hook[Any]) -> list[str]:
    """The names of every component of one kind."""
    return sorted({*built_in().factories[hook], *installed().factories[hook]})


def every(hook: Hook[Component]) -> list[Component]:
    """All components of one kind: the built-in ones in their order, and then third parties'."""
    made = installed().made
    if hook not in made:
        offered = [each.factories[hook].items() for each in (built_in(), installed())]
        made[hook] = [get(hook, f"{x}:{name}") for own in offered for name, xs in own for x in xs]
    return made[hook]


def has(hook: Hook[Any], name: str) -> bool:
    try:
        _factory(hook, name)
    except InputError:
        return False
    return True


def get(hook: Hook[Component], wanted: str | Component) -> Component:
    """The component with this name, or ``owner:name``. A component itself is passed through."""
    kind, protocol = KINDS[hook]
    component = wanted
    if isinstance(wanted, str):
        factory = _factory(hook, wanted)
        try:
            component = factory()
        except Exception as error:
            raise InputError(f"The {kind} {wanted!r} cannot be made: {error!r}") from error
        if wanted.removeprefix(f"{BUILT_IN}:") in built_in().factories[hook]:
            return cast(Component, component)  # since the test of a protocol is slow
    if isinstance(component, type) or not isinstance(component, protocol):
        wanted_as = " or ".join(f"jrf.{each.__name__}" for each in get_args(protocol) or [protocol])
        raise InputError(
            f"{wanted!r} is not a {kind}. "
            f"Give a name, or an instance with the methods of {wanted_as}."
        )
    return cast(Component, component)


def _factory(hook: Hook[Any], wanted: str) -> Callable[..., Any]:
    owner, _, name = wanted.rpartition(":")
    for catalogue in (built_in, installed):
        offers = catalogue().factories[hook].get(name, {})
        owners = [each for each in offers if owner in ("", each)]
        if len(owners) == 1:
            return offers[owners[0]]
        if owners:
            choices = " or ".join(f"{each}:{name}" for each in sorted(owners))
            raise InputError(f"Several plugins have a {KINDS[hook][0]} {name!r}. Say {choices}.")
    broken = "".join(f" The plugin {k} failed: {v}" for k, v in installed().failures.items())
    raise InputError(
        f"There is no {KINDS[hook][0]} {wanted!r}. Choose from {', '.join(names(hook))}.{broken}"
    )
