//! Chromium, driven through chromedriver.

use serde_json::{Value, json};

use crate::support::*;

/// The key of an element in the WebDriver protocol.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    /// Where downloads go.
    pub downloads: std::path::PathBuf,
    _driver: Process,
}

pub struct Reply {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: String,
}

/// One request, with no redirect followed.
pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> reqwest::Result<Reply> {
    static CLIENT: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(|| {
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap()
    });
    let request = CLIENT.request(method.parse().unwrap(), url).body(body.to_owned());
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    block_on(async {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Reply { status, headers, body: String::from_utf8_lossy(&response.bytes().await?).into_owned() })
    })
}

fn call(method: &str, url: &str, body: &Value) -> Result<Value, String> {
    let reply = request(method, url, &[], &body.to_string()).map_err(|error| error.to_string())?;
    let value = serde_json::from_str::<Value>(&reply.body).map_err(|_| reply.body)?["value"].take();
    if reply.status == 200 { Ok(value) } else { Err(value["message"].to_string()) }
}

impl Browser {
    pub fn start(lab: &Lab) -> Self {
        let (port, downloads) = (free_port(), lab.scratch());
        let driver = Cmd::new("chromedriver", &format!("--port={port}")).spawn();
        driver.wait_for_log("started successfully");
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1280,900";
        let mut flags: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".to_owned());
        flags.push(format!("--user-data-dir={}", lab.scratch().display()));
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let options = json!({"args": flags, "prefs": {"download.default_directory": downloads}});
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}});
        let url = format!("http://127.0.0.1:{port}/session");
        let session = call("POST", &url, &wanted).unwrap();
        Self { session: format!("{url}/{}", session["sessionId"].as_str().unwrap()), downloads, _driver: driver }
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        call("POST", &format!("{}/{path}", self.session), &body)
    }

    pub fn open(&self, url: &str) -> &Self {
        self.post("url", json!({"url": url})).unwrap();
        self
    }

    /// The page may be loading itself again at any time.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        eventually(expression, || self.post("execute/sync", script.clone()))
    }

    /// The text of the page, with single spaces.
    pub fn text(&self) -> String {
        let text = self.evaluate("document.body.innerText");
        text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits for `wanted` for as long as the page says that something is under way.
    #[track_caller]
    pub fn shows(&self, wanted: &str) -> &Self {
        let is_settled = "document.readyState == 'complete' && !document.querySelector('meta[http-equiv=refresh]')";
        wait_until(wanted, || self.evaluate(is_settled) == true || self.text().contains(wanted));
        let text = self.text();
        assert!(text.contains(wanted), "expected {wanted:?} in: {text}");
        self
    }

    #[track_caller]
    pub fn lacks(&self, unwanted: &str) -> &Self {
        let text = self.text();
        assert!(!text.contains(unwanted), "did not expect {unwanted:?} in: {text}");
        self
    }

    #[track_caller]
    fn on_element(&self, xpath: &str, command: &str, body: Value) {
        eventually(xpath, || {
            let element = self.post("element", json!({"using": "xpath", "value": xpath})).map_err(|_| self.text())?;
            self.post(&format!("element/{}/{command}", element[ELEMENT].as_str().unwrap()), body.clone())
        });
    }

    /// Does what leads to another page, and waits for that.
    #[track_caller]
    fn leave(&self, how: impl FnOnce()) -> &Self {
        self.evaluate("window.left = true");
        how();
        wait_until("the next page", || self.evaluate("!window.left && document.readyState == 'complete'") == true);
        self
    }

    /// Follows the first link or button with this text.
    #[track_caller]
    pub fn click(&self, label: &str) -> &Self {
        self.click_in("", label)
    }

    /// The same in the row or entry that holds `text`.
    #[track_caller]
    pub fn click_in(&self, text: &str, label: &str) -> &Self {
        self.leave(|| self.press_in(text, label))
    }

    /// A click that stays on the page.
    #[track_caller]
    pub fn press_in(&self, text: &str, label: &str) {
        let within = if text.is_empty() {
            String::new()
        } else {
            format!("//*[self::tr or self::section][contains(., '{text}')]")
        };
        let xpath = format!("//main{within}//*[self::a or self::button or self::label][normalize-space() = '{label}']");
        self.on_element(&xpath, "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) -> &Self {
        let xpath = format!("//input[@name = '{name}']");
        self.on_element(&xpath, "clear", json!({}));
        self.on_element(&xpath, "value", json!({"text": text}));
        self
    }

    pub fn key(&self, key: &str) -> &Self {
        let strokes = json!([{"type": "keyDown", "value": key}, {"type": "keyUp", "value": key}]);
        self.post("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})).unwrap();
        self
    }

    pub fn enter(&self) -> &Self {
        self.leave(|| {
            self.key(ENTER);
        })
    }

    pub fn emulate(&self, width: u32, scheme: &str) -> &Self {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (command, parameters) in [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)] {
            self.post("goog/cdp/execute", json!({"cmd": format!("Emulation.{command}"), "params": parameters}))
                .unwrap();
        }
        self
    }

    /// Nothing sticks out sideways, and no text has become an element.
    #[track_caller]
    pub fn is_sound(&self) -> &Self {
        let faults = "[...document.querySelectorAll('main *')].filter(it => it.matches('script, img, marquee') || \
            it.getBoundingClientRect().right > innerWidth).map(it => it.outerHTML.slice(0, 200))";
        assert_eq!(self.evaluate(faults), json!([]));
        self
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = call("DELETE", &self.session, &json!({}));
    }
}
