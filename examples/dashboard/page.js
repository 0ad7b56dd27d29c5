// Shows what the address asks for.

import { choices, onChoice } from "./view/address.js";
import { listenToControls, showChoices } from "./view/controls.js";
import { Session } from "./view/session.js";

/** @type {Session | undefined} */
let session;
let following = "";

function show() {
  showChoices();
  // These choices make the collection. The session sees to the others.
  const { resource, deleted, namespace, labels } = choices();
  const wanted = { resource, deleted, namespace, labels };
  if (JSON.stringify(wanted) === following) {
    session?.update();
  } else {
    following = JSON.stringify(wanted);
    session?.stop();
    session = new Session(wanted);
  }
}

listenToControls();
onChoice(show);
// Nothing is drawn while the tab is out of view.
document.addEventListener("visibilitychange", show);
show();
