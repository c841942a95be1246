target_sources(tutti_transport PRIVATE handshake.cpp reachable_interfaces.cpp socket_network.cpp stream.cpp stream_thread.cpp)
