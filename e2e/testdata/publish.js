// Publishes with MQTT.js. Each line of input is a message, and says which client sends it.
// It prints "sent" and then "answered" for each, and ends once its input has ended and all are answered.
const fs = require("node:fs");
const readline = require("node:readline");
const mqtt = require("mqtt");

function connect(m) {
  const client = mqtt.connect(m.URL, {
    clientId: m.ClientID,
    protocolId: m.Level === 3 ? "MQIsdp" : "MQTT",
    protocolVersion: m.Level,
    ca: m.CA ? fs.readFileSync(m.CA) : undefined,
    clean: !m.Lasting,
    properties: m.Lasting ? { sessionExpiryInterval: 3600 } : undefined,
    reconnectPeriod: m.Lasting ? 100 : 0,
  });
  client.on("error", (error) => {
    if (!m.Lasting) throw error;
  });
  client.on("connect", (answer) => console.log(answer.sessionPresent ? "resumed" : "began"));
  return client;
}

async function main() {
  const clients = new Map();
  const answers = [];
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const m = JSON.parse(line);
    if (!clients.has(m.ClientID)) clients.set(m.ClientID, connect(m));
    answers.push(clients.get(m.ClientID).publishAsync(m.Topic, m.Payload, { qos: m.QoS }).then(() => console.log("answered")));
    console.log("sent");
  }
  await Promise.all(answers);
  await Promise.all([...clients.values()].map((client) => client.endAsync()));
}

main();
