// Draws in metres, in the theme's colours, and collects the labels.

export class Pen {
  #style = getComputedStyle(document.documentElement);
  labels = [];
  reserved = []; // boxes in pixels, which no label may hide

  /** It clears the canvas. */
  constructor(canvas, view) {
    Object.assign(this, { view, width: canvas.clientWidth, height: canvas.clientHeight });
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    this.context = canvas.getContext("2d");
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.font = "12px system-ui, sans-serif";
  }

  /** One of the style sheet's, with two hexadecimal digits of opacity. */
  colour(name, opacity = "") {
    return this.#style.getPropertyValue(`--${name}`).trim() + opacity;
  }

  /** Through points [x, y]. */
  line(points, path = new Path2D()) {
    points.forEach(([x, y], n) => path[n ? "lineTo" : "moveTo"](...this.view.toPixels(x, y)));
    return path;
  }

  polygon(corners) {
    const path = this.line(corners);
    path.closePath();
    return path;
  }

  rectangle(bounds, path = new Path2D()) {
    path.rect(...this.view.box(bounds));
    return path;
  }

  disc({ x, y }, radiusPx, path = new Path2D()) {
    const [px, py] = this.view.toPixels(x, y);
    path.moveTo(px + radiusPx, py);
    path.arc(px, py, radiusPx, 0, 2 * Math.PI);
    return path;
  }

  cross({ x, y }, armPx, path = new Path2D()) {
    const arm = armPx / this.view.scale;
    return this.line(
      [
        [x, y - arm],
        [x, y + arm],
      ],
      this.line(
        [
          [x - arm, y],
          [x + arm, y],
        ],
        path,
      ),
    );
  }

  paint(path, { fill, stroke, width = 1, rule = "nonzero" }) {
    Object.assign(this.context, { fillStyle: fill, strokeStyle: stroke, lineWidth: width });
    if (fill) this.context.fill(path, rule);
    if (stroke) this.context.stroke(path);
  }

  image({ image, bounds }, isSmooth) {
    this.context.imageSmoothingEnabled = isSmooth;
    this.context.drawImage(image, ...this.view.box(bounds));
  }

  reserve({ x, y }, radiusPx) {
    const [px, py] = this.view.toPixels(x, y);
    this.reserved.push({ x: px - radiusPx, y: py - radiusPx, width: 2 * radiusPx, height: 2 * radiusPx });
  }

  /** `kind` is a class of the style sheet. */
  label(text, { x, y }, kind) {
    const [px, py] = this.view.toPixels(x, y);
    if (px >= 0 && px <= this.width && py >= 0 && py <= this.height) this.labels.push({ text, px, py, kind });
  }
}
