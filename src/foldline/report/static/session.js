// Questions about one session. Calls and messages count from 1, and message 0 is the checkpoint.

const KINDS = {
  instructions: "Instructions",
  checkpoint: "Checkpoint",
  user: "User",
  assistant: "Assistant",
  call: "Tool calls",
  result: "Tool results",
};

class Session {
  constructor(data) {
    Object.assign(this, data);
    this.isStored = data.overview.created > 0;
    this.items.forEach((item, id) => (item.id = id));
    this.calls.forEach((call, index) => (call.number = index + 1));
  }

  call(number) {
    return this.calls[number - 1];
  }

  original(number) {
    return this.items[number - 1];
  }

  isAltered(item) {
    return item.number > 0 && item.id !== item.number - 1;
  }

  /** The items of a request, in order. */
  sent(call) {
    return [...call.frame, ...this.runs[call.run].slice(0, call.length)].map((id) => this.items[id]);
  }

  /** What the client added after a call: the model's reply, and what came of it. */
  following(call) {
    const end = this.call(call.number + 1)?.messages ?? this.overview.messages;
    return this.items.slice(call.messages, end);
  }

  /** The folds in force at a call, latest first. */
  standing(call) {
    return this.folds
      .filter((fold) => fold.call <= call.number && !(fold.undone && fold.undone <= call.number))
      .reverse();
  }

  cost(amount) {
    return this.priced ? dollars(amount) : `${short(amount)} tokens`;
  }
}

/** Where some exact text stands, and when the model could see it. Case and spacing do not matter. */
class Search {
  constructor(session, query) {
    this.session = session;
    this.query = query;
    const words = query.split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
    this.pattern = new RegExp(words.join("\\s+"), "iu");
    const matching = session.items.filter((item) => item.blocks.some((block) => this.pattern.test(block.text)));
    this.ids = new Set(matching.map((item) => item.id));
    this.originals = matching.filter((item) => item.number > 0 && !session.isAltered(item));
    const firsts = session.runs.map((run) => run.findIndex((id) => this.ids.has(id)));
    this.states = session.calls.map((call) => {
      const first = firsts[call.run];
      if ((first >= 0 && first < call.length) || call.frame.some((id) => this.ids.has(id))) return "seen";
      return this.originals[0]?.number <= call.messages ? "lost" : "unsaid";
    });
  }

  /** The items of a request that hold the text. */
  shown(call) {
    return this.session.sent(call).filter((item) => this.ids.has(item.id));
  }

  /** The latest fold in force that took the text away, by the number of the message that held it. */
  takers(call) {
    const takers = new Map();
    for (const fold of this.session.standing(call)) {
      for (const id of fold.replaced) {
        const { number } = this.session.items[id];
        if (this.ids.has(id) && !takers.has(number)) takers.set(number, fold);
      }
    }
    return takers;
  }

  /** The last call before this one at which the model could see the text, or 0. */
  lastSeen(call) {
    return this.states.lastIndexOf("seen", call.number - 1) + 1;
  }
}
