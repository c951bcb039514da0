// The page asks for a chunk only just before it is due, so a key never waits behind frames that were made earlier.

import { Controls, element } from "./controls.js";
import { Link, Lost } from "./link.js";
import { Feed, blobOf, fitted } from "./pictures.js";

const $ = (id) => document.getElementById(id);
const sleep = (milliseconds) => new Promise((resolve) => (milliseconds > 1 ? setTimeout(resolve, milliseconds) : resolve()));

let about, prompt, picture = null, paused = false, asleep = false, take = 0, changedAt = null, drawn = [];
const changed = () => (changedAt ??= performance.now());
const controls = new Controls($("keys"), $("sliders"), changed), feed = new Feed($("input"));
const link = new Link({
  onAbout: describe,
  onTrouble: (text) => say(text, true),
  onIdle() {
    asleep = true;
    setPaused(true);
    say("Idle for too long, so the place was given up. Play starts again.", true);
  },
});

function say(text, isTrouble = false) {
  $("status").textContent = text;
  $("status").classList.toggle("trouble", isTrouble);
}

function sayState() {
  say(paused ? "Paused." : about.controls.some((one) => one.is_key) ? "Playing. Steer with the keys." : "Playing.");
}

function guarded(work) {
  return (...given) => work(...given).catch((error) => error instanceof Lost || say(error.message, true));
}

function describe(message) {
  about = message;
  $("name").textContent = about.name + (about.update == null ? "" : `, update ${about.update}`);
  $("prompt").value = prompt ??= about.prompt;
  $("say").hidden = !about.reads_text;
  $("comparing").hidden = !about.can_compare;
  $("renew").hidden = !about.is_run;
  $("captions").replaceChildren(
    ...about.captions.map((text) => element("button", { type: "button", title: text, onclick: () => tell(text) }, text)),
  );
  controls.show(about.controls);
  restart();
}

function tell(text) {
  $("prompt").value = prompt = text.slice(0, $("prompt").maxLength);
  changed();
}

function setPaused(now) {
  paused = now;
  $("pause").textContent = paused ? "Play" : "Pause";
  paused ? $("input").pause() : $("input").hidden || $("input").play();
  if (!paused && asleep) link.connect();
  else if (link.isOpen && about) sayState();
  asleep &&= paused;
}

function draw(bitmap, since) {
  const screen = $("screen"), now = performance.now();
  if (screen.width !== bitmap.width || screen.height !== bitmap.height) {
    Object.assign(screen, { width: bitmap.width, height: bitmap.height });
  }
  screen.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  screen.dataset.frames = Number(screen.dataset.frames ?? 0) + 1;
  drawn = [...drawn.filter((time) => now - time < 2000), now];
  if (now - drawn[0] > 300) $("rate").textContent = ((1000 * (drawn.length - 1)) / (now - drawn[0])).toFixed(0);
  if (since !== null) requestAnimationFrame(() => ($("delay").textContent = (performance.now() - since).toFixed(0)));
}

const restart = guarded(async () => {
  if (!about || !$("seed").reportValidity()) return;
  const own = ++take, compare = $("compare").checked;
  let answer = await link.ask({ type: "start", prompt, seed: $("seed").valueAsNumber, picture, compare });
  let due = 0, trip = 0, isFirst = true;
  $("sides").hidden = !compare;
  sayState();
  while (own === take) {
    if ((paused && !isFirst) || document.hidden) {
      await sleep(50);
      changedAt = null;
      continue;
    }
    const since = changedAt, asked = performance.now(), frames = feed.take(answer.next_frames);
    changedAt = null;
    answer = await link.ask({ type: "step", prompt, controls: controls.take(), frames, strength: $("strength").valueAsNumber });
    const bitmaps = await Promise.all(answer.pictures.map((text) => createImageBitmap(blobOf(text, "image/jpeg"))));
    const now = performance.now(), gap = 1000 / (Number($("speed").value) || about.video.fps);
    [trip, due, isFirst] = [now - asked, Math.max(due, now), false];
    bitmaps.forEach((bitmap, place) => {
      sleep(due - now).then(() => own === take && draw(bitmap, place ? null : since));
      due += gap;
    });
    await sleep(due - trip - performance.now());
  }
});

const restyle = guarded(async (open) => {
  try {
    await feed.open(await open(), about.video);
    sayState();
  } catch {
    feed.close();
    throw new Error("The browser cannot play that input. Try an mp4 or WebM file, or allow the webcam.");
  } finally {
    $("no-input").hidden = $("input").hidden;
  }
});

function startFrom(chosen) {
  picture = chosen;
  $("no-picture").hidden = !picture;
  restart();
}

$("say").onsubmit = (event) => {
  event.preventDefault();
  if ($("prompt").value.trim()) tell($("prompt").value);
  $("screen").focus();
};
$("pause").onclick = () => setPaused(!paused);
$("reset").onclick = $("seed").onchange = $("compare").onchange = () => restart();
$("speed").onchange = () => (drawn = []);
$("strength").oninput = () => ($("strength-shown").value = $("strength").value);
$("picture").onchange = guarded(async ({ target: { files: [file] } }) => {
  const bitmap = file && (await createImageBitmap(file).catch(() => Promise.reject(new Error("That file is no picture."))));
  startFrom(bitmap ? fitted(bitmap, bitmap.width, bitmap.height, about.video) : null);
});
$("no-picture").onclick = () => {
  $("picture").value = "";
  startFrom(null);
};
$("film").onchange = ({ target: { files: [file] } }) => file && restyle(() => file);
$("webcam").onclick = () => restyle(() => navigator.mediaDevices.getUserMedia({ video: true }));
$("no-input").onclick = () => {
  feed.close();
  $("film").value = "";
  $("no-input").hidden = true;
};
$("download").onclick = guarded(async () => {
  const href = URL.createObjectURL(blobOf((await link.ask({ type: "download" })).mp4, "video/mp4"));
  element("a", { href, download: "played.mp4" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
});
$("renew").onclick = guarded(async () => {
  say("Loading the newest weights.");
  describe(await link.ask({ type: "renew" }));
});
