<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of the broker that `make stack` runs. Nothing is built. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>wardcast</groupId>
  <artifactId>broker</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.1.2</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
