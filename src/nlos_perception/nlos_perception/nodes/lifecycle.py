"""A lifecycle node that activates itself, or that Nav2's lifecycle manager drives."""

import uuid
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode, State, TransitionCallbackReturn

from nlos_perception.errors import NlosError
from nlos_perception.nodes.parameters import OverrideReader, declare_parameter
from nlos_perception.nodes.topics import create_steady_timer, import_message_type

# It is installed with Nav2, and only Nav2's manager subscribes to it.
BondStatus = import_message_type("bond/msg/Status")
# As in Nav2's own servers.
HEARTBEAT_PERIOD_S, HEARTBEAT_TIMEOUT_S = 0.1, 4.0


class ManagedNode(OverrideReader, LifecycleNode):
    """Runs `start_stages` when it is activated, and `stop_stages` when it is deactivated or destroyed."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.is_active = self.is_exiting = False
        description = "Activate at once. Set it to false if a lifecycle manager drives the node."
        self._autostart = declare_parameter(self, "autostart", True, description)
        self._bond = _Bond(self) if BondStatus and not self._autostart else None
        self._activation_error: Exception | None = None
        # In rclpy, a request for a transition that the current state lacks would end the process.
        service = next(service for service in self.services if service.srv_type is ChangeState)
        self._default_change_state, service.callback = service.callback, self._handle_change_state

    def start_stages(self) -> None:
        raise NotImplementedError

    def stop_stages(self) -> None:
        """It may be called when nothing has started."""
        raise NotImplementedError

    def activate_if_autostart(self) -> None:
        """Raises what `start_stages` raises."""
        if self._autostart:
            self.trigger_configure()
            self.trigger_activate()
            if self._activation_error:
                raise self._activation_error

    def on_activate(self, state: State) -> TransitionCallbackReturn:
        try:
            self.start_stages()
        except Exception as error:  # rclpy would discard it without a log message
            self._activation_error = error
            self.stop_stages()
            return TransitionCallbackReturn.FAILURE
        self._set_active(True)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: State | None) -> TransitionCallbackReturn:
        self.stop_stages()
        self._set_active(False)
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_deactivate

    def destroy_node(self) -> None:
        self.is_exiting = True
        self.on_deactivate(None)
        super().destroy_node()

    def _set_active(self, is_active: bool) -> None:
        if self._bond and is_active != self.is_active:
            self._bond.set_active(is_active)
        self.is_active = is_active

    def _handle_change_state(self, request: Any, response: ChangeState.Response) -> ChangeState.Response:
        self._activation_error = None
        try:
            self._default_change_state(request, response)
        except RuntimeError:
            hint = "; start it with autostart:=false for a lifecycle manager" if self._autostart else ""
            self._activation_error = NlosError(f"the node's current state has no such transition{hint}")
        if self._activation_error:
            self.get_logger().error(str(self._activation_error))
        return response


class _Bond:
    """The heartbeat by which Nav2's manager detects a dead node.

    bondpy publishes from its own thread, so its heartbeat would continue while the node hangs.
    """

    def __init__(self, node: LifecycleNode) -> None:
        self._node, self._publisher = node, node.create_publisher(BondStatus, "bond", 10)
        self._heartbeat = BondStatus(
            id=node.get_name(), heartbeat_period=HEARTBEAT_PERIOD_S, heartbeat_timeout=HEARTBEAT_TIMEOUT_S
        )
        self._timer = create_steady_timer(node, HEARTBEAT_PERIOD_S, self._publish_heartbeat)
        self._timer.cancel()

    def set_active(self, is_active: bool) -> None:
        self._heartbeat.active = is_active
        if is_active:
            self._heartbeat.instance_id = str(uuid.uuid4())
            self._timer.reset()
        else:
            self._timer.cancel()
            self._publish_heartbeat()

    def _publish_heartbeat(self) -> None:
        self._heartbeat.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(self._heartbeat)
