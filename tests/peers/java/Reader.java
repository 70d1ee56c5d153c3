import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A server that reads its input the way Java programs do. It logs to DIR/received. */
public final class Reader {
  private static final Pattern ID = Pattern.compile("\"id\":(\\d+)");

  public static void main(String[] args) throws IOException {
    Path received = Path.of(args[0], "received");
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Files.writeString(received, line + "\n", StandardOpenOption.APPEND);
      Matcher id = ID.matcher(line);
      if (id.find()) {
        System.out.println("{\"jsonrpc\":\"2.0\",\"id\":" + id.group(1) + ",\"result\":{}}");
      }
    }
  }
}
