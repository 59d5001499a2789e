/** Of the server that sent this page. One host may serve several, under paths of their own. */
export const OWN_URL = location.origin + location.pathname.replace(/\/?$/, "/");
