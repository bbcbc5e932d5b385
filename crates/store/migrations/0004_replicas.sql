-- The serving processes on this database. An id is never used again, so one without a row is gone for good.
CREATE TABLE replicas (
    id TEXT PRIMARY KEY,
    url TEXT NOT NULL,
    leaving BIGINT NOT NULL, -- 1 while it drains: it finishes its calls, and owns nothing.
    expires BIGINT NOT NULL -- By the database's clock.
);

-- Who owns live state that has no row of its own, and whose token names no living replica.
CREATE TABLE holdings (name TEXT PRIMARY KEY, holder TEXT NOT NULL);
