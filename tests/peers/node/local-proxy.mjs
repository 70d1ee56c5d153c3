// A proxy on the client's own host, on port 3129. It prints a line once it listens.
import http from "node:http";
import net from "node:net";

const proxy = http.createServer().on("connect", (_, client) => {
  const server = net.connect(443, "127.0.0.1", () => client.write("HTTP/1.1 200 OK\r\n\r\n"));
  for (const socket of [client, server]) socket.on("error", () => socket.destroy());
  client.pipe(server).pipe(client);
});
proxy.listen(3129, "127.0.0.1", () => console.log("true"));
