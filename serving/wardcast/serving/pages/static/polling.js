// Calls the service, keeps a page current, and says so when it cannot.

import { byId, h, show } from "./dom.js";

const context = byId("context").dataset;
const EVERY = 2000, PATIENCE = 8000;

export const patient = context.patient;
export const may = (scope) => context.scopes.split(",").includes(scope);
export const address = (path, query = {}) => `${path}?${new URLSearchParams({ model: context.model, ...query })}`;

export async function call(path, query = {}, body = undefined) {
  const sending = body && { method: "POST", body: JSON.stringify(body), headers: { "x-csrf-token": context.csrf, "content-type": "application/json" } };
  const response = await fetch(address(path, query), { signal: AbortSignal.timeout(body ? 120_000 : PATIENCE), ...sending });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

/**
 * Run `load` again and again, and `draw` what it gives. Without a recent answer, `draw` is told that the last one is
 * `lost`. Returns a function that asks at once.
 */
export function keepCurrent(load, draw) {
  let last, heard, timer, turn = 0;

  function lose(error) {
    const since = heard ? ` What is shown is from ${new Date(heard).toLocaleTimeString()}, and may be wrong now.` : "";
    const signIn = h("a", { href: `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}` }, "Sign in again");
    const told = error.status === 401 ? ["You are signed out. ", signIn, "."] : error.status < 500 ? error.message : "Connection lost. Trying again.";
    document.body.classList.add("lost");
    show("trouble", h("p", { class: "banner" }, "⚠ ", told, since));
    show("freshness", "Not live");
    if (last) draw(last, true);
  }

  async function refresh() {
    const own = ++turn;
    clearTimeout(timer);
    try {
      const answer = await load();
      if (own !== turn) return;
      draw((last = answer), false);
      heard = Date.now();
      document.body.classList.remove("lost");
      show("trouble");
      show("freshness", `Live at ${new Date(heard).toLocaleTimeString()}`);
    } catch (error) {
      if (own !== turn) return;
      lose(error);
    }
    timer = setTimeout(refresh, EVERY);
  }

  // A tablet that wakes must not show old risks as new.
  const checkAge = () => Date.now() - heard > PATIENCE + EVERY && !document.body.classList.contains("lost") && lose({});
  document.addEventListener("visibilitychange", () => (checkAge(), document.hidden || refresh()));
  setInterval(checkAge, 1000);
  refresh();
  return refresh;
}

/** Ask before acting. Each of `actions` is a label and a function; the dialog stays open if that fails. */
export function ask(title, content, actions) {
  const dialog = byId("dialog"), problem = h("div", { role: "alert" }), opener = document.activeElement?.dataset.key;
  const button = ([label, act], i) => h("button", {
    type: "button",
    class: i ? null : "primary",
    async click() {
      if (dialog.ariaBusy === "true") return;
      dialog.ariaBusy = "true";
      try {
        await act();
        dialog.close();
      } catch (error) {
        const told = error.status ? error.message : "No answer came, so this may not have been recorded.";
        problem.replaceChildren(h("p", { class: "banner" }, told));
      }
      dialog.ariaBusy = "false";
    },
  }, label);
  const cancel = h("button", { type: "button", autofocus: true, click: () => dialog.close() }, "Cancel");
  dialog.replaceChildren(h("h2", { id: "dialog-title" }, title), h("div", null, content), problem, h("div", { class: "heading" }, actions.map(button), cancel));
  dialog.onclose = () => [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === opener)?.focus();
  dialog.showModal();
}

byId("sign-out")?.addEventListener("click", () => call("/sign-out", {}, {}).finally(() => location.assign("/sign-in")));
