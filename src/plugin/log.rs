//! What plugins print, on its way into the run's log.

use std::sync::{Arc, Mutex};

use serde_json::{Map, Value};

use crate::threads::lock;

type Sink = Box<dyn Fn(String) + Send>;

/// A store's plugin starts before there is a run, so the sink arrives later. Until then lines go to the process's log.
#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<Option<Sink>>>);

impl Log {
    pub(super) fn join(&self, sink: Sink) {
        *lock(&self.0) = Some(sink);
    }

    /// No line counts as an error or a warning of the run: only a failed call does.
    pub(super) fn line(&self, program: &str, line: &str) {
        let (level, text) = read(line);
        let text = format!("plugin {program}: {text}");
        match lock(&self.0).as_ref() {
            _ if line.trim().is_empty() => {}
            _ if matches!(&*level, "debug" | "trace") => tracing::debug!("{}", text.escape_debug()),
            Some(sink) => sink(text),
            None => tracing::info!("{}", text.replace(char::is_control, " ")),
        }
    }
}

/// The level and text of a line. Go plugins log JSON, and anything else is taken as it is.
pub(super) fn read(line: &str) -> (String, String) {
    let Ok(mut fields) = serde_json::from_str::<Map<String, Value>>(line) else {
        return (String::new(), line.trim_end().to_owned());
    };
    let mut take = |names: &[&str]| {
        let found: Vec<_> = names.iter().filter_map(|name| fields.remove(*name)).collect();
        found.first().and_then(Value::as_str).unwrap_or_default().to_owned()
    };
    let (level, message) = (take(&["@level", "level"]), take(&["@message", "msg"]));
    take(&["@timestamp", "time", "logSource", "@logSourceSetBy", "pluginName", "error.file", "error.function"]);
    let severity = if matches!(&*level, "" | "info") { String::new() } else { format!("{level}: ") };
    let details: String = fields.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    (level, format!("{severity}{message}{details}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_lines_keep_their_level_and_fields() {
        let line = r#"{"@level":"warn","@message":"slow","level":"warning","logSource":"a.go:1","key":"k"}"#;
        assert_eq!(read(line), ("warn".into(), r#"warn: slow key="k""#.into()));
        assert_eq!(read("panic: boom\r\n"), (String::new(), "panic: boom".into()));
    }
}
