"""Prepares what the coordinator sends to a slot before the slot gets jobs."""

import os
from dataclasses import replace

from farm.core.settings import Settings
from farm.engine.cluster import Cluster
from farm.engine.messages import SlotSetup, Travel
from farm.engine.shipping.expectations import Expectations
from farm.engine.shipping.listing import this_machine
from farm.engine.shipping.source import FileSource
from farm.engine.shipping.variables import (
    bundle_of_variables,
    named_folders,
    travelling_variables,
    unsent_paths,
)
from farm.kernels.plugin_sources import Plugin, with_needs
from farm.store.cache.folder import cache_root
from farm.store.runs.writing import RunWriter


def common_setup(
    settings: Settings, plugins: list[Plugin], device: str, cluster: Cluster, writer: RunWriter | None
) -> SlotSetup:
    """Returns the part of the setup that is the same for all slots of a pool.

    Raises `FarmError` if files that the nodes need are too large or unreadable.
    """
    files = None if cluster.embedded else cluster.serve_files()
    if files:  # A program that has connected to Ray by itself uses a cluster that its settings do not name.
        plugins = with_needs(plugins)
    cache = str(cache_root(settings.cache))
    return SlotSetup(
        settings=replace(settings, results=""),
        plugins=[plugin for plugin in plugins if plugin.origin],  # The others have only needs.
        device=device,
        cache=cache if cluster.embedded else None,
        run=writer.location.address if writer else None,
        token=writer.token if writer else None,
        travel=_travel(plugins, files, cache) if files else None,
    )


def _travel(plugins: list[Plugin], files: FileSource, cache: str) -> Travel:
    needs = [plugin.needs for plugin in plugins if plugin.needs]
    variables, kept = travelling_variables({name for own in needs for name in own.variables})
    bundles = [*(bundle for plugin in plugins for bundle in plugin.bundles), *bundle_of_variables(variables)]
    for bundle in bundles:
        files.listing(bundle)  # From now on, every node gets the same content.
    expectations = Expectations.of(needs, unsent_paths(variables), kept)
    return Travel(
        files,
        bundles,
        os.getcwd(),
        variables,
        expectations,
        this_machine(),
        named_folders(variables),
        files.builds(cache),
    )
