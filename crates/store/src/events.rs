//! The evidence: one chain of events for the whole state folder.
//!
//! An event's `hash` is the SHA-256 of its other fields as canonical JSON (RFC 8785), and `prev` is
//! the hash of the event before it.

use rusqlite::{OptionalExtension, Transaction, params};
use sandweir_model::{ActionId, Digest, Event, Identity, Report, SandboxId, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Result, Store, database::Survives};

/// Whom and what an event is about.
#[derive(Debug, Clone, Serialize)]
pub struct Context {
    pub sandbox_id: SandboxId,
    pub action_id: Option<ActionId>,
    pub identity: Identity,
    pub correlation_id: String,
}

impl Context {
    pub fn of(report: &Report, action_id: Option<ActionId>) -> Self {
        Self {
            sandbox_id: report.id,
            action_id,
            identity: report.identity.clone(),
            correlation_id: report.correlation_id.clone(),
        }
    }
}

#[derive(Serialize)]
struct Envelope<'a> {
    schema: u32,
    seq: i64,
    time: Timestamp,
    host: &'a str,
    #[serde(flatten)]
    context: &'a Context,
    #[serde(flatten)]
    event: &'a Event,
    prev: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hash: Option<Digest>,
}

/// An event as it was written, and the fields that every type of event has.
#[derive(Debug, Deserialize)]
pub struct StoredEvent {
    pub seq: i64,
    pub time: Timestamp,
    #[serde(rename = "type")]
    pub kind: String,
    pub sandbox_id: SandboxId,
    pub data: Box<RawValue>,
    #[serde(skip)]
    pub json: String,
}

impl Store {
    pub fn record(&self, context: &Context, events: &[Event]) -> Result<()> {
        self.write(Survives::ProcessDeath, |db| {
            self.append(db, context, events)
        })
    }

    /// The transaction holds the write lock, so the chain cannot fork.
    pub(crate) fn append(
        &self,
        db: &Transaction<'_>,
        context: &Context,
        events: &[Event],
    ) -> Result<()> {
        let mut last: Option<(i64, [u8; 32])> = db
            .prepare_cached("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1")?
            .query_row([], |row| row.try_into())
            .optional()?;
        let mut insert = db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?)")?;
        for event in events {
            let mut envelope = Envelope {
                schema: Event::SCHEMA,
                seq: last.map_or(1, |(seq, _)| seq + 1),
                time: Timestamp::now(),
                host: &self.host,
                context,
                event,
                prev: last.map(|(_, hash)| Digest(hash)),
                hash: None,
            };
            let hash = Digest::of(serde_json_canonicalizer::to_vec(&envelope)?);
            envelope.hash = Some(hash);
            let body = serde_json::to_string(&envelope)?;
            insert.execute(params![
                envelope.seq,
                context.sandbox_id.to_string(),
                hash.0,
                body
            ])?;
            last = Some((envelope.seq, hash.0));
        }
        Ok(())
    }

    /// The next events after `after`, a page at a time.
    pub fn events(&self, sandbox: Option<SandboxId>, after: i64) -> Result<Vec<StoredEvent>> {
        let mut statement = self.db.prepare_cached(match sandbox {
            Some(_) => {
                "SELECT body FROM events WHERE sandbox = ?2 AND seq > ?1 ORDER BY seq LIMIT 500"
            }
            None => "SELECT body FROM events WHERE ?2 IS NULL AND seq > ?1 ORDER BY seq LIMIT 500",
        })?;
        let sandbox = sandbox.map(|id| id.to_string());
        let bodies = statement.query_map(params![after, sandbox], |row| row.get::<_, String>(0))?;
        let parse = |json: String| {
            let event = serde_json::from_str(&json)?;
            Ok(StoredEvent { json, ..event })
        };
        bodies.map(|json| parse(json?)).collect()
    }
}
