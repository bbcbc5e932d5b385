-- Counts of calls, so that charts need not read records. `records/tally.rs` fills them in behind the shipper.
CREATE TABLE tallies (
    ledger BIGINT NOT NULL,
    span BIGINT NOT NULL, -- The length of a slot, in seconds.
    facet TEXT NOT NULL, -- What `subject` and `detail` are: a band of latency, a server and its tool, or a key.
    slot BIGINT NOT NULL, -- Whole spans since 1970.
    subject TEXT NOT NULL,
    detail TEXT NOT NULL,
    label TEXT NOT NULL,
    calls BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    denied BIGINT NOT NULL,
    micros BIGINT NOT NULL,
    PRIMARY KEY (ledger, span, facet, slot, subject, detail)
);
CREATE INDEX tallies_by_age ON tallies (span, slot);

CREATE TABLE tally_marks (
    ledger BIGINT PRIMARY KEY,
    counted BIGINT NOT NULL, -- Records up to this one are in `tallies` or in `untallied`.
    erased_at BIGINT NOT NULL, -- The ledger's, when they were counted. Once it differs, they are a deleted tenant's.
    revision BIGINT NOT NULL -- Of several processes that count the same records, only one gets to raise it.
);

-- Calls that were still running when the count passed them.
CREATE TABLE untallied (seq {row key}, started BIGINT NOT NULL);
