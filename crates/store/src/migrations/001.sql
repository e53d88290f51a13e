-- `report` is the JSON report without its changes.
CREATE TABLE sandboxes (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    folder BLOB NOT NULL,
    workspace BLOB,
    base_ns INTEGER NOT NULL,
    policy_path BLOB,
    report TEXT NOT NULL
) STRICT;

-- The sandboxes that hold a permit and have not ended. `bound` lists, separated by zero bytes, the
-- host paths that an approval covers.
CREATE TABLE running (
    id TEXT PRIMARY KEY,
    bound BLOB NOT NULL
) STRICT, WITHOUT ROWID;

-- Content lies at `position` in the sandbox's pack. The names of one file share an `inode`.
-- `before` is JSON, and tells what the host held.
CREATE TABLE changes (
    sandbox INTEGER NOT NULL,
    area TEXT NOT NULL,
    path BLOB NOT NULL,
    kind TEXT NOT NULL,
    type TEXT NOT NULL,
    mode INTEGER NOT NULL,
    size INTEGER NOT NULL,
    modified_ns INTEGER NOT NULL,
    digest BLOB,
    position INTEGER,
    base TEXT NOT NULL,
    listed INTEGER NOT NULL,
    verdict TEXT NOT NULL,
    findings TEXT NOT NULL,
    state TEXT NOT NULL,
    inode INTEGER,
    media_type TEXT,
    before TEXT,
    applied INTEGER NOT NULL,
    PRIMARY KEY (sandbox, area, path)
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    sandbox TEXT NOT NULL,
    hash BLOB NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX events_of_sandbox ON events (sandbox);

CREATE TABLE policies (
    digest BLOB PRIMARY KEY,
    text TEXT NOT NULL
) STRICT;

-- `approval` is the JSON approval without its request.
CREATE TABLE approvals (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    digest BLOB NOT NULL,
    state TEXT NOT NULL,
    expires_ms INTEGER NOT NULL,
    approval TEXT NOT NULL
) STRICT;
CREATE INDEX approvals_by_digest ON approvals (digest);
CREATE INDEX approvals_by_state ON approvals (state);

-- `phase` is 0 once a release is closed. It `stands` from its commit until it is rolled back.
CREATE TABLE releases (
    number INTEGER PRIMARY KEY,
    sandbox TEXT NOT NULL,
    kind TEXT NOT NULL,
    destination BLOB NOT NULL,
    approval TEXT,
    phase INTEGER NOT NULL,
    stands INTEGER NOT NULL,
    edits TEXT NOT NULL
) STRICT;
CREATE INDEX open_releases ON releases (number) WHERE phase != 0;

-- The sandboxes whose frozen content is still there.
CREATE TABLE stored (
    id TEXT PRIMARY KEY,
    size INTEGER NOT NULL,
    touched_ms INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
