// Fingers, the mouse and its wheel, as taps, drags and zooms.

const TAP_PX = 8;
const WHEEL_PX = 500; // to zoom by a factor of e

/** Each handler gets pixels within the element. */
export function listen(element, { tap, hover, drag, zoom }) {
  const fingers = new Map();
  let travelled = 0;

  element.onpointerdown = ({ pointerId, offsetX, offsetY }) => {
    element.setPointerCapture(pointerId);
    travelled = fingers.size ? Infinity : 0;
    fingers.set(pointerId, [offsetX, offsetY]);
  };
  element.onpointermove = ({ pointerId, offsetX: x, offsetY: y }) => {
    if (!fingers.has(pointerId)) return hover(x, y);
    const [fromX, fromY] = fingers.get(pointerId);
    const other = [...fingers].find(([id]) => id !== pointerId)?.[1];
    fingers.set(pointerId, [x, y]);
    travelled += Math.hypot(x - fromX, y - fromY);
    if (other) zoom(Math.hypot(x - other[0], y - other[1]) / Math.hypot(fromX - other[0], fromY - other[1]), ...other);
    else if (travelled >= TAP_PX) drag(x - fromX, y - fromY);
  };
  element.onpointerup = ({ pointerId, offsetX, offsetY }) => {
    if (fingers.delete(pointerId) && travelled < TAP_PX) tap(offsetX, offsetY);
  };
  element.onpointercancel = ({ pointerId }) => fingers.delete(pointerId);
  element.onwheel = (event) => {
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / WHEEL_PX), event.offsetX, event.offsetY);
  };
}
