//! The gateway's numbers in Prometheus's text format. Only counters are kept; the rest is read when asked for.
//!
//! A label's value is a tenant's or a server's name, or a fixed word: nothing that a caller or a server chooses.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use toolyard_gateway::{Access, Outcome, Server, Tally, Tenant};

use crate::{Admin, Error, Result};

/// Samples by family, since the format wants each family in one piece.
#[derive(Default)]
pub struct Metrics(BTreeMap<&'static str, String>);

type Labels<'a> = &'a [(&'a str, &'a str)];

impl Admin {
    /// The caller's tenant alone, for its admins.
    pub fn metrics(&self, access: &Access) -> Result<Metrics> {
        if !access.standing(access.tenant().state().policy())?.role().reads_everything() {
            return Err(Error::only("an admin may read the metrics"));
        }
        let mut metrics = Metrics::default();
        metrics.of_tenant(access.tenant());
        Ok(metrics)
    }

    /// Every tenant and the process itself. Only the operator may be shown this.
    pub fn all_metrics(&self) -> Metrics {
        let mut metrics = Metrics::default();
        self.gateway.tenants().iter().for_each(|tenant| metrics.of_tenant(tenant));
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        metrics.gauge("toolyard_build_info", "Always 1.", &version, 1);
        let mut switch = |name, help, is_on: bool| metrics.gauge(name, help, &[], u8::from(is_on));
        switch(
            "toolyard_database_up",
            "Whether changes are arriving from the database.",
            self.lag.load().is_none(),
        );
        switch(
            "toolyard_config_ok",
            "Whether the last reload could read the files.",
            self.sources.fault().is_none(),
        );
        let help = "Live processes on this database, as this one knows them.";
        metrics.gauge("toolyard_replicas", help, &[], self.gateway.replicas().count());
        if let Some(redis) = self.gateway.sharing().redis {
            metrics.gauge(
                "toolyard_redis_up",
                "Whether limits are being counted in Redis.",
                &[],
                u8::from(redis.is_ok()),
            );
        }
        if let Some(journal) = self.gateway.journal().map(|journal| journal.status()) {
            let help = "Records that have not reached the database.";
            metrics.gauge("toolyard_journal_backlog_bytes", help, &[], journal.backlog_bytes);
            metrics.counter(
                "toolyard_records_dropped_total",
                "Records lost to a full journal.",
                &[],
                journal.dropped,
            );
        }
        if let Some(spans) = self.gateway.tracer().map(|tracer| tracer.counts()) {
            for (outcome, count) in [("exported", spans.exported), ("dropped", spans.dropped)] {
                metrics.counter("toolyard_spans_total", "Sampled spans.", &[("outcome", outcome)], count);
            }
        }
        metrics.of_process();
        metrics
    }
}

impl Metrics {
    pub fn counter(&mut self, name: &'static str, help: &str, labels: Labels<'_>, value: impl Display) {
        sample(self.family(name, "counter", help), name, labels, value);
    }

    fn gauge(&mut self, name: &'static str, help: &str, labels: Labels<'_>, value: impl Display) {
        sample(self.family(name, "gauge", help), name, labels, value);
    }

    pub fn into_text(self) -> String {
        self.0.into_values().collect()
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut String {
        self.0.entry(name).or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"))
    }

    fn of_tenant(&mut self, tenant: &Tenant) {
        let id = tenant.id().as_str();
        for (name, help, value) in [
            (
                "toolyard_calls_in_flight",
                "Calls that were admitted and have not ended.",
                tenant.calls_in_flight(),
            ),
            ("toolyard_sessions", "Open client sessions.", tenant.sessions().len()),
            ("toolyard_processes", "Running stdio servers.", tenant.processes()),
            ("toolyard_approvals_pending", "Calls that wait for an approval.", tenant.approvals_waiting()),
        ] {
            self.gauge(name, help, &[("tenant", id)], value);
        }
        self.of_calls([("tenant", id), ("server", "")], tenant.tally(), |outcome| outcome == Outcome::Denied);
        tenant.full_state().servers().for_each(|server| self.of_server(id, server));
    }

    fn of_server(&mut self, tenant: &str, server: &Server) {
        let (labels, status) = ([("tenant", tenant), ("server", server.name())], server.status());
        let is_up = status.error.is_none() && status.breaker != "open";
        if !status.disabled {
            let help = "0 while an enabled server has an error or an open breaker.";
            self.gauge("toolyard_server_up", help, &labels, u8::from(is_up));
        }
        let state = [labels[0], labels[1], ("state", status.status)];
        self.gauge("toolyard_server_state", "1 for the state that a server is in.", &state, 1);
        self.gauge("toolyard_server_tools", "Tools that a server offers.", &labels, status.tools);
        self.gauge("toolyard_server_connections", "Live processes or sessions.", &labels, status.connections);
        let help = "Tools that differ from their pins.";
        self.gauge("toolyard_server_tools_withheld", help, &labels, status.withheld.len());
        self.of_calls(labels, server.tally(), |outcome| outcome != Outcome::InputRequired);
    }

    /// A series that first shows at 1 has no increase to Prometheus, so the `expected` ones start at 0.
    fn of_calls(&mut self, labels: [(&str, &str); 2], tally: &Tally, expected: fn(Outcome) -> bool) {
        let [tenant, server] = labels;
        for (method, outcome, count) in tally.calls() {
            if count > 0 || (method == "tools/call" && expected(outcome)) {
                let labels = [tenant, server, ("method", method), ("outcome", outcome.name())];
                self.counter("toolyard_calls_total", "Calls that have ended.", &labels, count);
            }
        }
        let durations: Vec<_> = tally.durations().collect();
        let Some(&(_, count @ 1..)) = durations.last() else { return };
        let help = "The time from a call's arrival to its end, refused calls left out.";
        let out = self.family("toolyard_call_duration_seconds", "histogram", help);
        for (bound, count) in durations {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".to_owned() };
            sample(out, "toolyard_call_duration_seconds_bucket", &[tenant, server, ("le", &bound)], count);
        }
        sample(out, "toolyard_call_duration_seconds_sum", &labels, tally.seconds());
        sample(out, "toolyard_call_duration_seconds_count", &labels, count);
    }

    /// Under the names that every Prometheus client gives them. Only Linux has these files.
    fn of_process(&mut self) {
        const TICKS_A_SECOND: f64 = 100.0;
        let read = |name| std::fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
        let (status, stat) = (read("status"), read("stat"));
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        if let Some(kibibytes) = resident.and_then(|size| size.trim().parse::<u64>().ok()) {
            self.gauge("process_resident_memory_bytes", "Resident memory.", &[], kibibytes << 10);
        }
        if let Some((_, fields)) = stat.rsplit_once(") ") {
            let ticks: f64 = fields.split(' ').skip(11).take(2).filter_map(|it| it.parse::<f64>().ok()).sum();
            self.counter("process_cpu_seconds_total", "User and system time.", &[], ticks / TICKS_A_SECOND);
        }
        if let Ok(descriptors) = std::fs::read_dir("/proc/self/fd") {
            self.gauge("process_open_fds", "Open file descriptors.", &[], descriptors.count());
        }
    }
}

fn sample(out: &mut String, name: &str, labels: Labels<'_>, value: impl Display) {
    out.push_str(name);
    for (index, (label, text)) in labels.iter().enumerate() {
        let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let _ = write!(out, "{}{label}=\"{text}\"", if index == 0 { '{' } else { ',' });
    }
    let _ = writeln!(out, "{} {value}", if labels.is_empty() { "" } else { "}" });
}
