"""Headless Chromium, driven through its debugging pipe. It can reach nothing but loopback.

With COORD_SCREENSHOTS set to a directory, `Browser.check_looks` saves there what the browser showed.
"""

import base64
import json
import os
from pathlib import Path

from harness import wait_until

# The texts whose contrast with what is behind them is below 4.5:1, by the formula of WCAG 2.
FAINT_TEXTS = """(() => {
    const luminance = colour => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map(c => c / 255)
            .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b;
    };
    const behind = node => {
        const colour = getComputedStyle(node).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
    };
    return [...document.body.querySelectorAll("*")].filter(node => {
        if (!node.checkVisibility() || ![...node.childNodes].some(child => child instanceof Text)) return false;
        const [low, high] = [getComputedStyle(node).color, behind(node)].map(luminance).sort((a, b) => a - b);
        return (high + 0.05) / (low + 0.05) < 4.5;
    }).map(node => node.textContent);
})()"""

# The texts that are cut short, stick out of the window, or are squeezed to a few letters a line.
CRAMPED_TEXTS = """[...document.querySelectorAll("html, td, h1, p, dd, .name, .tree, .axis")].filter(node => {
    const box = node.getBoundingClientRect();
    const isSqueezed = box.width > 0 && box.width < 60 && box.height > 60 && node.matches("td.name, td.prose");
    return isSqueezed || box.right > innerWidth || node.clientWidth && node.scrollWidth > node.clientWidth + 1;
}).map(node => node.tagName + " " + node.innerText.slice(0, 80))"""


class Browser:
    def __init__(self, sandbox):
        flags = ["--headless", "--disable-gpu", "--remote-debugging-pipe", "--no-proxy-server", "--no-first-run"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-background-networking"]
        flags += ["--disable-component-update", "--disable-smooth-scrolling", "--hide-scrollbars"]
        flags += [f"--user-data-dir={sandbox.directory}/browser"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        # The pipe is descriptors 3 and 4, and its messages end in NUL.
        script = r"""chromium "$@" 3<&0 4>&1 >&2 | stdbuf -o0 tr '\0' '\n' """
        self.process = sandbox.start("sh", "-c", script, "sh", *flags, env={"HOME": sandbox.directory})
        self.faults = []  # exceptions in the page, and what its security policy has blocked
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Runtime.enable")
        self.call("Log.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.set_window(1280, "light")

    def close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.wait()

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.popen.stdin.write(json.dumps(message).encode() + b"\0")
        while "id" not in (answer := json.loads(self.process.read_line())):
            is_blocked = answer["params"].get("entry", {}).get("source") == "security"
            if is_blocked or answer["method"] == "Runtime.exceptionThrown":
                self.faults.append(answer["params"])
        return answer.get("result", {})

    def value(self, expression):
        """None while a page is loading."""
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        return answer.get("result", {}).get("value")

    def each(self, selector, expression):
        """The value of an expression in `node`, for each element that the selector finds."""
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(node => {expression})")

    def texts(self, selector):
        return self.each(selector, "node.innerText")

    def wait_value(self, expression, expected):
        wait_until(lambda: self.faults or self.value(expression), lambda seen: self.faults or seen == expected)
        assert not self.faults

    def wait_texts(self, selector, expected):
        self.wait_value(f"[...document.querySelectorAll({json.dumps(selector)})].map(node => node.innerText)", expected)

    def wait_text(self, text):
        seen = wait_until(lambda: self.value("document.body.innerText") or "", lambda seen: self.faults or text in seen)
        assert not self.faults
        return seen

    def wait_refresh(self):
        """Until the page has had a whole answer that it asked for after this call: it has then asked again."""
        self.value("performance.clearResourceTimings()")
        self.wait_value("performance.getEntriesByType('resource').length >= 2", True)

    def open(self, url):
        self.call("Page.navigate", url=url)

    def reload(self):
        self.value("window.isOld = true")
        self.call("Page.reload")
        self.wait_value("!window.isOld", True)

    def back(self):
        self.value("history.back()")

    def press(self, selector):
        """Puts the mouse's button down on an element, and returns the place for `release`."""
        self.each(selector, "node.scrollIntoViewIfNeeded()")
        [box] = self.each(selector, "node.getClientRects()[0].toJSON()")
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left", "clickCount": 1}
        self.call("Input.dispatchMouseEvent", type="mousePressed", **place)
        return place

    def release(self, place):
        self.call("Input.dispatchMouseEvent", type="mouseReleased", **place)

    def click(self, selector):
        self.release(self.press(selector))

    def key(self, name, code, **details):
        for event in "keyDown", "keyUp":
            self.call("Input.dispatchKeyEvent", type=event, key=name, windowsVirtualKeyCode=code, **details)

    def select_all(self):
        self.key("a", 65, modifiers=2, commands=["selectAll"])

    def type(self, text):
        for letter in text:
            self.key(letter, ord(letter.upper()), text=letter)

    def set_window(self, width, theme):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])

    def check_looks(self, name):
        """Fails unless all the text is readable on a phone and on a desk, in both themes."""
        for width, theme in (390, "dark"), (390, "light"), (1280, "dark"), (1280, "light"):
            self.set_window(width, theme)
            if directory := os.environ.get("COORD_SCREENSHOTS"):
                height = min(3000, self.value("document.documentElement.scrollHeight"))
                clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
                image = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)["data"]
                Path(directory, f"{name}-{width}-{theme}.png").write_bytes(base64.b64decode(image))
            assert (self.value(FAINT_TEXTS), self.value(CRAMPED_TEXTS)) == ([], []), (width, theme)
