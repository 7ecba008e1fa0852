// Every address begins with the token that the viewer drew at its start.

// After a restart, the new tab leaves its token here. So an older one can still save its edits.
localStorage.setItem("token", location.pathname);

/** @param {string} path Such as /api/state. */
export const withToken = (path) =>
  (localStorage.getItem("token") ?? location.pathname) + path.slice(1);
