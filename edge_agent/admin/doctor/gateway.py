"""The checks of the gateway itself: links, clock, certificates, disk and model."""

import os
import shutil
from collections.abc import Iterator

import msgspec

from edge_agent.admin.doctor.findings import Finding
from edge_agent.admin.doctor.listening import UPLINK, Observations
from edge_agent.site import MB, Site
from edge_agent.storage.identity import uplink_of
from edge_agent.storage.models import ModelStore, load_checked
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.errors import InputError
from firmware_bridge.protocols import PROTOCOLS
from firmware_bridge.samples import rfc3339
from firmware_bridge.timing.clock import Clock


def links(site: Site, hearing: Observations) -> Iterator[Finding]:
    if not site.sources:
        yield Finding("fail", "link", "", "the site file has no `sources`; add one")
    if not site.uplink:
        yield Finding("warn", "broker", UPLINK, "there is none, so alarms stay on this gateway; add `uplink`")
    others = list(hearing.problems)
    thermometers = {source.name for source in site.sources if not PROTOCOLS[source.protocol].carries_samples}
    for name in [source.name for source in site.sources] + [UPLINK] * bool(site.uplink):
        check, state = "broker" if name == UPLINK else "link", hearing.links.get(name)
        own = [problem for problem in others if problem.startswith((f"{name} ", f"{name}: "))]
        others = [problem for problem in others if problem not in own]
        told = "; ".join(problem.removeprefix(name).lstrip(": ") for problem in own)
        if state is None:
            yield Finding("fail", check, name, "the running agent does not have it; restart the agent")
        elif state == "starting" and name in thermometers:
            yield Finding("warn", check, name, told or "no reading yet; unless it reports rarely, check its `topic`")
        elif state != "ok":
            yield Finding("fail", check, name, told or "nothing has come; check its settings, or listen for longer")
        elif own:
            yield Finding("fail" if name == UPLINK else "warn", check, name, told)
        else:
            yield Finding("pass", check, name, "connected" if name == UPLINK else "packets arrive")
    yield from (Finding("warn", "agent" if hearing.agent else "node", "", problem) for problem in others)


def thermometer(site: Site, hearing: Observations) -> Iterator[Finding]:
    if hearing.celsius is not None and -60 <= hearing.celsius <= 80:
        yield Finding("pass", "temperature", "", f"{hearing.celsius:.1f} C")
    elif hearing.celsius is not None:
        yield Finding("fail", "temperature", "", f"{hearing.celsius:g} is no temperature in Celsius; check the sensor")
    elif site.temperature:
        yield Finding("warn", "temperature", "", "none was heard; unless it reports rarely, check `temperature_node`")


def gauges(site: Site, hearing: Observations) -> Iterator[Finding]:
    for name in site.strain:
        if blocks := hearing.blocks.get(name):
            yield Finding(
                "pass", "strain", name, f"{blocks[-1].samples[-1, 0]:.0f} microstrain at {blocks[-1].rate_hz:.4g} Hz"
            )
        else:
            yield Finding("fail", "strain", name, "no samples were heard; check its `address` and `wire`")


def clock(gateway: Clock) -> Finding:
    now = rfc3339(gateway.now_ns())
    if gateway.synchronised():
        return Finding("pass", "clock", "gateway", f"synchronised, at {now}")
    remedy = "give it a time server or GPS, and see `timedatectl`"
    return Finding("fail", "clock", "gateway", f"says {now}, but is not synchronised; {remedy}")


def certificates(site: Site, now_ns: int) -> Iterator[Finding]:
    for broker in msgspec.structs.replace(site, uplink=uplink_of(site)).brokers:
        try:
            expiry = broker.certificate_expiry()
        except InputError as error:
            yield Finding("fail", "certificate", broker.host, str(error))
            continue
        if warnings := broker.certificate_warnings(now_ns):
            yield Finding("fail", "certificate", broker.host, "; ".join(warnings))
        elif expiry:
            yield Finding("pass", "certificate", broker.host, f"good until {rfc3339(min(expiry.values()))[:10]}")


def disk(site: Site, hearing: Observations) -> Finding:
    place, storage = site.state_dir.absolute(), site.storage
    existing = next(folder for folder in (place, *place.parents) if folder.exists())
    if not hearing.agent and not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding("fail", "disk", "", f"{existing} cannot be written; mend its owner, or set state_dir")
    free_mb = shutil.disk_usage(existing).free / MB
    used_mb = sum(path.stat().st_size for path in place.glob("*.sqlite")) / MB
    caps_mb = storage.raw_mb + storage.baseline_mb + storage.alarms_mb + site.messages_bytes / MB
    text = f"{free_mb:.0f} MB free at {place}"
    if free_mb < storage.keep_free_mb:
        return Finding("fail", "disk", "", f"{text}; free at least {storage.keep_free_mb:.0f} MB")
    if free_mb + used_mb < caps_mb + storage.keep_free_mb:
        return Finding("warn", "disk", "", f"{text}, but it may grow to {caps_mb:.0f} MB; lower the caps in `storage`")
    return Finding("pass", "disk", "", text)


def model(site: Site) -> Finding:
    models = ModelStore(StateFolder(site.state_dir))
    try:
        named = load_checked(site.model, site.monitoring) if site.model and site.model.exists() else None
        is_new = named and named.id != models.choice.from_site_file
        chosen = named if is_new else models.load(models.choice.current, site.monitoring)
    except InputError as error:
        return Finding("fail", "model", "", str(error))
    if chosen is None and site.model:
        return Finding("warn", "model", "", f"there is none at {site.model} yet; train one, or mend `model`")
    if chosen is None:
        return Finding("warn", "model", "", "there is none yet, so only shocks, tilt and fixed limits raise alarms")
    return Finding("pass", "model", "", f"{chosen.id} loads, and fits the site file")
