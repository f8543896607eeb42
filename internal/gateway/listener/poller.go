package listener

// readyAtOnce is how many sockets are served before answers and syncs get a turn.
const readyAtOnce = 256

// interest is what a socket is watched for.
type interest struct{ read, write bool }
