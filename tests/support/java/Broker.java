/** Formats one Kafka node's storage and runs the node, until its standard input closes. */
public class Broker {
    /** Takes the path of the node's properties and the cluster id. */
    public static void main(String[] arguments) throws Exception {
        // The pipe closes when the test process ends, however it ends.
        Thread watchdog = new Thread(() -> {
            try {
                System.in.readAllBytes();
            } catch (java.io.IOException ignored) {
            }
            Runtime.getRuntime().halt(0);
        });
        watchdog.setDaemon(true);
        watchdog.start();

        String[] format = {"format", "--ignore-formatted", "-c", arguments[0], "-t", arguments[1]};
        if (kafka.tools.StorageTool.execute(format, System.out) != 0) {
            System.exit(1);
        }
        kafka.Kafka.main(new String[] {arguments[0]});
    }
}
