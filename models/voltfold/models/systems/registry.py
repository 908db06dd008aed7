"""Finds plugins by entry point, and imports one only when it is asked for."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.wording import some_of
from voltfold.models.systems.plugin import API_VERSION, SystemPlugin

GROUP = "voltfold.systems"
JOB_FIELDS = frozenset({"kind", "model", "system"})


class UnknownSystemError(InputError):
    """No installed package offers a system of that name."""


class BrokenPluginError(InputError):
    """A package offers the system, but it cannot be used. Other systems are not affected."""


def system_names() -> list[str]:
    return sorted(_offers())


def package_of(name: str) -> str:
    """Which installed distributions offer the system, with their versions."""
    return " and ".join(
        f"{point.dist.name} {point.dist.version}" if point.dist else point.value
        for point in _offers()[name]
    )


def load_plugin(name: str) -> SystemPlugin:
    if name not in _offers():
        raise UnknownSystemError(
            "system", f"there is no system {name[:80]!r}; there are {some_of(system_names(), 12)}."
        )
    plugin = _loaded(name)
    if isinstance(plugin, str):
        raise BrokenPluginError(
            "system",
            f"the plugin {name!r} (from {package_of(name)}) is broken: {plugin}. Mend or uninstall"
            " the package, then restart Voltfold.",
        )
    return plugin


def forget_plugins() -> None:
    """Makes the next call look at the installed packages afresh."""
    _offers.cache_clear()
    _loaded.cache_clear()


@cache
def _offers() -> dict[str, list[EntryPoint]]:
    offers: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=GROUP):
        offers.setdefault(point.name, []).append(point)
    return offers


@cache
def _loaded(name: str) -> SystemPlugin | str:
    """The plugin, or what is wrong with it."""
    point, *others = _offers()[name]
    if others:
        return "more than one package offers that name"
    try:
        plugin = point.load()
        if not isinstance(plugin, SystemPlugin):
            return f"{point.value} is neither a ConstrainedPlugin nor a HybridPlugin"
        return _flaw(name, plugin) or plugin
    except (Exception, SystemExit) as error:  # a stranger's module can do anything on import
        return f"loading {point.value} raised {type(error).__name__}: {error}"


def _flaw(name: str, plugin: SystemPlugin) -> str | None:
    if plugin.api_version != API_VERSION:
        return (
            f"it was written for version {plugin.api_version} of the plugin interface, and this"
            f" release has version {API_VERSION}"
        )
    if plugin.name != name:
        return f"it calls itself {plugin.name!r}, which is not its entry point's name"
    fields = plugin.settings.model_fields
    if taken := sorted(JOB_FIELDS & set(fields)):
        return f"its setting {taken[0]!r} has the name of a field of the train job"
    if required := [field for field, about in fields.items() if about.is_required()]:
        return f"its setting {required[0]!r} has no default"
    plugin.settings.model_json_schema()  # the listing of all systems must not fail on this one
    return None
