// Where sessions come from, the list of them, and which page the address asks for.

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);

async function fetched(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`).catch(() => {
    throw new Error("The viewer has stopped. Run `foldline ui` again.");
  });
  if (!response.ok) throw new Error(capital(await response.text()));
  return response.json();
}

// Transcripts may share a name, so a file's sessions go by position.
const source = document.getElementById("sessions")
  ? { list: () => embedded("sessions"), open: (key) => embedded(`session-${key}`), key: (_, index) => index }
  : { list: (skip) => fetched("sessions", { skip }), open: (id) => fetched("session", { id }), key: ({ id }) => id };

function sessionList({ sessions, total }) {
  const dated = sessions.some((each) => each.created);
  const row = (each, index) => h("tr", {},
    h("td", { class: "which" },
      h("a", { href: `#${new URLSearchParams({ session: source.key(each, index) })}` }, each.title || each.id),
      h("small", {}, [each.id, each.model, each.parent && `branch of ${each.parent}`].filter(Boolean).join(" · "))),
    h("td", {}, whole(each.calls)),
    h("td", {}, whole(each.folds)),
    h("td", { class: "wide" }, short(each.tokens)),
    dated && h("td", { class: "wide" }, when(each.updated)),
  );
  const body = h("tbody", {}, sessions.map(row));
  const older = h("div", { class: "gap" }, link("Show older sessions", async () => {
    const more = await source.list(body.children.length);
    body.append(...more.sessions.map(row));
    older.hidden = body.children.length >= more.total;
  }));
  const head = h("tr", {}, h("th", { class: "which" }, "First request"), h("th", {}, "Calls"), h("th", {}, "Folds"),
    h("th", { class: "wide" }, "Last request"), dated && h("th", { class: "wide" }, "Active"));
  return [
    h("h1", {}, "Sessions"),
    h("p", { class: "facts" }, counted(total, "session")),
    h("div", { class: "card" },
      total ? h("table", {}, h("thead", {}, head), body) : empty("The store holds no sessions yet."),
      total > sessions.length && older),
  ];
}

let visits = 0;

async function visit() {
  const [page, trail] = ["page", "trail"].map((id) => document.getElementById(id));
  const place = new URLSearchParams(location.hash.slice(1));
  const own = ++visits;
  const back = h("a", { href: "#all" }, "Sessions");
  page.setAttribute("aria-busy", "true");
  try {
    const listing = place.has("session") ? null : await source.list(0);
    if (listing?.total === 1 && !place.has("all")) place.set("session", source.key(listing.sessions[0], 0));
    const data = place.has("session") && (await source.open(place.get("session")));
    if (own !== visits) return;
    const isAlone = document.getElementById("session-0") && !document.getElementById("session-1");
    fill(trail, data && [!isAlone && [back, " / "], h("span", {}, data.overview.id)]);
    document.title = plain(data ? `${data.overview.id} · foldline` : "foldline");
    if (data) new Viewer(new Session(data), place).mount(page);
    else fill(page, sessionList(listing));
    scrollTo(0, 0);
  } catch (error) {
    fill(trail, back);
    fill(page, h("p", { class: "verdict bad", role: "alert" }, error.message));
  }
  page.setAttribute("aria-busy", "false");
}

addEventListener("hashchange", visit);
addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  if (event.key === "/" && box && event.target !== box) {
    event.preventDefault();
    box.focus();
    box.select();
  }
});
visit();
