package books

// CentralID stands for the gateway in the ids of central's own entries. No gateway can have it.
const CentralID = "_central"
