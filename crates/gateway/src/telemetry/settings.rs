//! OpenTelemetry's standard variables.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use toolyard_upstream::{HttpConfig, Verify};

pub struct TraceSettings {
    pub(super) endpoint: HttpConfig,
    pub(super) as_json: bool,
    pub(super) timeout: Duration,
    pub(super) resource: Vec<(String, String)>,
    pub(super) follows_parent: bool,
    /// Of the traces for which no parent decides.
    pub(super) ratio: f64,
    pub(super) delay: Duration,
    pub(super) queue: usize,
    pub(super) batch: usize,
}

impl TraceSettings {
    /// `None` unless the variables switch traces on. An error names the variable that cannot be honoured.
    pub fn from_variables(
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Option<TraceSettings>, String> {
        let get =
            |name: &str| variable(name).map(|value| value.trim().to_owned()).filter(|it| !it.is_empty());
        let word = |name| get(name).map(|value| value.to_ascii_lowercase());
        let otlp = |name: &str| {
            get(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| get(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        match word("OTEL_TRACES_EXPORTER").as_deref() {
            _ if word("OTEL_SDK_DISABLED").as_deref() == Some("true") => return Ok(None),
            Some("none") => return Ok(None),
            None if otlp("ENDPOINT").is_none() => return Ok(None),
            None | Some("otlp") => {}
            Some(_) => return Err("OTEL_TRACES_EXPORTER must be `otlp` or `none`".into()),
        }
        let as_json = match otlp("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => false,
            Some("http/json") => true,
            Some(_) => {
                let remedy = "`http/protobuf` or `http/json`; a collector takes those on port 4318";
                return Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL must be {remedy}"));
            }
        };
        if otlp("CLIENT_CERTIFICATE").is_some() {
            return Err(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE is not supported; send through a collector".into()
            );
        }
        let base = get("OTEL_EXPORTER_OTLP_ENDPOINT").unwrap_or_else(|| "http://localhost:4318".into());
        let url = get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
        let mut endpoint =
            HttpConfig::new(url.unwrap_or_else(|| format!("{}/v1/traces", base.trim_end_matches('/'))));
        endpoint.verify = otlp("CERTIFICATE").map_or(Verify::SystemRoots, |path| Verify::Bundle(path.into()));
        let headers = pairs("OTEL_EXPORTER_OTLP_HEADERS", otlp("HEADERS"))?;
        endpoint.headers = headers.into_iter().map(|(name, value)| (name, value.into())).collect();

        let mut resource = pairs("OTEL_RESOURCE_ATTRIBUTES", get("OTEL_RESOURCE_ATTRIBUTES"))?;
        resource.splice(..0, get("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
        let ours = [("service.name", "toolyard"), ("service.version", env!("CARGO_PKG_VERSION"))];
        resource.extend(ours.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let mut seen = std::collections::HashSet::new();
        resource.retain(|(key, _)| seen.insert(key.clone()));

        let sampler = word("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let ratio = match sampler.strip_prefix("parentbased_").unwrap_or(&sampler) {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => (get("OTEL_TRACES_SAMPLER_ARG").map_or(Some(1.0), |ratio| ratio.parse().ok()))
                .filter(|ratio| (0.0..=1.0).contains(ratio))
                .ok_or("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1")?,
            _ => {
                let known = "`always_on`, `always_off` or `traceidratio`, with or without `parentbased_`";
                return Err(format!("OTEL_TRACES_SAMPLER must be {known}"));
            }
        };
        let setting = |name, usual| number(name, get(name), usual);
        let queue = setting("OTEL_BSP_MAX_QUEUE_SIZE", 2048)?;
        Ok(Some(TraceSettings {
            endpoint,
            as_json,
            timeout: Duration::from_millis(
                number("OTEL_EXPORTER_OTLP_TIMEOUT", otlp("TIMEOUT"), 10_000)?.into(),
            ),
            resource,
            follows_parent: sampler.starts_with("parentbased_"),
            ratio,
            delay: Duration::from_millis(setting("OTEL_BSP_SCHEDULE_DELAY", 5000)?.into()),
            queue: queue as usize,
            batch: setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)?.min(queue) as usize,
        }))
    }
}

fn number(name: &str, value: Option<String>, usual: u32) -> Result<u32, String> {
    let number =
        value.map_or(Some(usual), |value| value.parse().ok()).filter(|n| (1..=10_000_000).contains(n));
    number.ok_or_else(|| format!("{name} must be a whole number from 1 to 10000000"))
}

fn pairs(name: &str, list: Option<String>) -> Result<Vec<(String, String)>, String> {
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').ok_or_else(|| format!("{name} must look like a=1,b=2"))?;
        Ok((decoded(key), decoded(value)))
    };
    list.unwrap_or_default().split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}
