-- Runs are many and short-lived, so they stay out of `documents`, which every process mirrors.
CREATE TABLE runs (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    owner TEXT NOT NULL,
    idempotency TEXT,
    home TEXT, -- The instance in which it is live. Null once it has ended.
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    body TEXT NOT NULL,
    secrets BYTEA,
    PRIMARY KEY (tenant, id)
);
CREATE UNIQUE INDEX runs_by_idempotency ON runs (tenant, owner, idempotency) WHERE idempotency IS NOT NULL;
CREATE INDEX runs_by_age ON runs (tenant, created);
CREATE INDEX runs_by_owner ON runs (tenant, owner, created);
CREATE INDEX runs_by_home ON runs (home) WHERE home IS NOT NULL;
CREATE INDEX runs_by_expiry ON runs (expires);

CREATE TABLE run_events (
    tenant TEXT NOT NULL,
    run TEXT NOT NULL,
    number BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, run, number),
    FOREIGN KEY (tenant, run) REFERENCES runs ON DELETE CASCADE
);

CREATE TABLE transcripts (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    expires BIGINT NOT NULL,
    messages BYTEA NOT NULL, -- Encrypted.
    PRIMARY KEY (tenant, id)
);
CREATE INDEX transcripts_by_expiry ON transcripts (expires);
