"""The audit trails that gateways have sent."""

import msgspec
import sqlalchemy as sql

from edge_agent.remote.messages import Audit
from spanward.archive.schema import audit

_decode = msgspec.json.Decoder(Audit).decode


def audit_entries(engine: sql.Engine, site: str | None = None) -> list[Audit]:
    """Oldest first."""
    query = sql.select(audit.c.site, audit.c.body).where(sql.true() if site is None else audit.c.site == site)
    with engine.connect() as database:
        rows = database.execute(query.order_by(audit.c.time_ms, audit.c.seq))
        return [msgspec.structs.replace(_decode(body), site=name) for name, body in rows]
