// The socket. Every question gets one answer, in order, and a lost connection is made again.

const FULL = 4429, IDLE = 4408, BROKEN = 4500;

export class Lost extends Error {}

export class Link {
  constructor({ onAbout, onTrouble, onIdle }) {
    Object.assign(this, { onAbout, onTrouble, onIdle, waiting: [], attempts: 0 });
    this.connect();
  }

  get isOpen() {
    return this.socket.readyState === WebSocket.OPEN;
  }

  connect() {
    const address = new URL("play" + location.search, location.href);
    address.protocol = address.protocol.replace("http", "ws");
    this.socket = new WebSocket(address);
    this.socket.onmessage = ({ data }) => this.receive(JSON.parse(data));
    this.socket.onclose = ({ code }) => this.lose(code);
  }

  receive(message) {
    const asked = this.waiting.shift();
    if (message.type === "error") {
      asked ? asked.reject(new Error(message.message)) : this.onTrouble(message.message);
    } else if (asked) {
      asked.resolve(message);
    } else if (message.type === "loading") {
      this.onTrouble("Loading the model.");
    } else {
      this.attempts = 0;
      this.onAbout(message);
    }
  }

  lose(code) {
    for (const asked of this.waiting.splice(0)) asked.reject(new Lost());
    if (code === IDLE) return this.onIdle();
    if (code === FULL) this.onTrouble("The server is full. Waiting for a free place.");
    else if (code !== BROKEN) this.onTrouble("The server cannot be reached. Trying again.");
    setTimeout(() => this.connect(), Math.min(500 * 2 ** this.attempts++, 4000));
  }

  ask(message) {
    if (!this.isOpen) return Promise.reject(new Lost());
    this.socket.send(JSON.stringify(message));
    return new Promise((resolve, reject) => this.waiting.push({ resolve, reject }));
  }
}
