// Pictures to and from the server. Files and the webcam are read here, and only small frames are sent.

export function blobOf(text, type) {
  return new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))], { type });
}

export function fitted(source, width, height, video) {
  const canvas = Object.assign(document.createElement("canvas"), { width: video.width, height: video.height });
  const scale = Math.max(video.width / width, video.height / height), context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(source, (video.width - scale * width) / 2, (video.height - scale * height) / 2, scale * width, scale * height);
  return canvas.toDataURL("image/jpeg", 0.92).split(",")[1];
}

export class Feed {
  constructor(player) {
    Object.assign(this, { player, recent: [], wanted: 1 });
  }

  async open(source, video) {
    this.close();
    source instanceof Blob ? (this.player.src = URL.createObjectURL(source)) : (this.player.srcObject = source);
    this.player.hidden = false;
    this.video = video;
    this.timer = setInterval(() => this.wanted > 1 && this.grab(), 1000 / video.fps);
    await this.player.play();
  }

  close() {
    clearInterval(this.timer);
    this.player.srcObject?.getTracks().forEach((track) => track.stop());
    URL.revokeObjectURL(this.player.src);
    this.player.removeAttribute("src");
    Object.assign(this.player, { srcObject: null, hidden: true });
    this.recent = [];
  }

  grab() {
    const { videoWidth, videoHeight } = this.player;
    if (!this.player.hidden && videoWidth) this.recent.push(fitted(this.player, videoWidth, videoHeight, this.video));
    this.recent = this.recent.slice(-this.wanted);
  }

  take(count) {
    this.wanted = count;
    this.grab();
    return this.recent.length === count ? this.recent : this.recent.length ? this.recent.slice(-1) : null;
  }
}
