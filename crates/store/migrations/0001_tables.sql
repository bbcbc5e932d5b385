-- Runs on both databases; `schema.rs` fills in the types in braces. Times are microseconds since 1970, UTC.

-- One row. Every write to documents updates it first, so positions are committed in order.
CREATE TABLE head (
    position BIGINT NOT NULL,
    pruned BIGINT NOT NULL -- The change log no longer holds this position or any before it.
);
INSERT INTO head VALUES (0, 0);

CREATE TABLE settings (name TEXT PRIMARY KEY, value BYTEA NOT NULL);

CREATE TABLE documents (
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    version BIGINT NOT NULL,
    names TEXT,
    claims TEXT,
    expires BIGINT,
    body TEXT NOT NULL,
    secrets BYTEA,
    PRIMARY KEY (tenant, kind, id)
);
CREATE INDEX documents_by_expiry ON documents (expires) WHERE expires IS NOT NULL;

CREATE TABLE names (
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (tenant, kind, name),
    FOREIGN KEY (tenant, kind, id) REFERENCES documents ON DELETE CASCADE
);
CREATE INDEX names_by_document ON names (tenant, kind, id);

CREATE TABLE claims (
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    claim TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    FOREIGN KEY (tenant, kind, id) REFERENCES documents ON DELETE CASCADE
);
CREATE INDEX claims_by_document ON claims (tenant, kind, id);

CREATE TABLE counts (
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    documents BIGINT NOT NULL,
    PRIMARY KEY (tenant, kind)
);

-- An empty kind stands for the deletion of the whole tenant.
CREATE TABLE changes (
    position BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (position, tenant, kind, id)
);

-- A tenant's records have the `seq` values from `number * 2^40 + 1` on, so they lie together and need no
-- index by tenant. Whoever writes records or spend holds this row's lock.
CREATE TABLE ledgers (
    number {serial},
    tenant TEXT NOT NULL UNIQUE,
    issued BIGINT NOT NULL DEFAULT 0,
    erased BIGINT NOT NULL DEFAULT 0, -- Records up to this one belonged to a tenant that was deleted,
    erased_at BIGINT NOT NULL DEFAULT 0 -- as does any that arrives later but started before this time.
);

CREATE TABLE records (
    seq {row key},
    id BYTEA NOT NULL, -- A version 7 UUID, so its index also serves searches by time.
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    started BIGINT NOT NULL,
    ended BIGINT,
    spend DOUBLE PRECISION NOT NULL,
    error TEXT,
    tenant TEXT NOT NULL,
    key_hash TEXT,
    user_id TEXT,
    team_id TEXT,
    organization_id TEXT,
    end_user TEXT,
    key_alias TEXT,
    server_id TEXT,
    server_name TEXT,
    tool TEXT,
    name TEXT,
    door TEXT,
    address TEXT,
    session TEXT,
    run TEXT,
    origin TEXT,
    tags TEXT,
    metadata TEXT,
    cost_info TEXT,
    arguments TEXT
);
CREATE UNIQUE INDEX records_by_id ON records (id);

-- A row of 0 seconds covers the payer's whole life.
CREATE TABLE spend (
    tenant TEXT NOT NULL,
    payer TEXT NOT NULL,
    id TEXT NOT NULL,
    period_seconds BIGINT NOT NULL,
    period_number BIGINT NOT NULL, -- Whole periods since 1970. Only the latest is kept.
    amount DOUBLE PRECISION NOT NULL,
    updated BIGINT NOT NULL,
    PRIMARY KEY (tenant, payer, id, period_seconds)
);
CREATE INDEX spend_by_update ON spend (updated);
