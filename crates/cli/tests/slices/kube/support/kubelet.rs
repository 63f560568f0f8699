//! Kubelet, as a device plugin sees it.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use super::grpc::{Connection, Message};
use super::node::Node;
use crate::support::DEADLINE;

type Service = dyn Fn(&str, Message) -> Message + Send + Sync;

pub struct Kubelet {
    folder: PathBuf,
    registrations: mpsc::Receiver<Message>,
    pods: Arc<Mutex<Vec<Message>>>,
    listings: mpsc::Receiver<()>,
    _service: Arc<Service>,
}

pub struct Plugin {
    pub calls: Connection,
    lists: Connection,
}

fn serve(path: PathBuf, service: Weak<Service>) {
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(path).unwrap();
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(move || {
        while let Some(service) = service.upgrade() {
            match listener.accept() {
                Ok((socket, _)) => drop(Connection::answer(socket, &*service)),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    });
}

impl Kubelet {
    /// Like the real one, it removes the plugins' sockets first.
    pub fn start(node: &Node) -> Self {
        let (folder, pods) = (node.path("kubelet/device-plugins"), Arc::<Mutex<Vec<Message>>>::default());
        fs::read_dir(&folder).unwrap().for_each(|entry| fs::remove_file(entry.unwrap().path()).unwrap());
        let ((register, registrations), (list, listings), listed) = (mpsc::channel(), mpsc::channel(), pods.clone());
        let service: Arc<Service> = Arc::new(move |method, request| match method {
            "/v1beta1.Registration/Register" => register.send(request).map(|()| Message::default()).unwrap_or_default(),
            "/v1.PodResourcesLister/List" => {
                let pods = listed.lock().unwrap();
                list.send(()).map(|()| Message::default().with_all(1, &*pods)).unwrap_or_default()
            }
            _ => panic!("{method}"),
        });
        serve(folder.join("kubelet.sock"), Arc::downgrade(&service));
        serve(node.path("kubelet/pod-resources/kubelet.sock"), Arc::downgrade(&service));
        Self { folder, registrations, pods, listings, _service: service }
    }

    /// Waits for it to register.
    pub fn plugin(&self) -> Plugin {
        loop {
            let registration = self.registrations.recv_timeout(DEADLINE).unwrap();
            assert_eq!([1, 3].map(|field| registration.text(field)), ["v1beta1", "gpuslice/slice"]);
            let connect = || Connection::to(&self.folder.join(registration.text(2)));
            // It may have registered a socket that was just being removed.
            let (Ok(mut calls), Ok(mut lists)) = (connect(), connect()) else { continue };
            let options = calls.call("/v1beta1.DevicePlugin/GetDevicePluginOptions", &Message::default()).unwrap();
            assert_eq!([1, 2].map(|field| options.text(field)), ["", "1"]);
            lists.begin("/v1beta1.DevicePlugin/ListAndWatch", &Message::default());
            return Plugin { calls, lists };
        }
    }

    /// Each is a pod in the namespace `team`, its container, and that one's slices. Returns once the plugin has acted.
    pub fn set_pods(&self, pods: &[(&str, &str, &[String])]) {
        let pod = |&(pod, container, ids): &(&str, &str, &[String])| {
            let holding = |resource, ids: &[String]| Message::default().with(1, resource).with_all(2, ids);
            let holdings = ids.chunks(1).map(|id| holding("gpuslice/slice", id));
            let container = Message::default().with(1, container).with(2, holding("other/thing", &["0".into()]));
            Message::default().with(1, pod).with(2, "team").with(3, container.with_all(2, holdings))
        };
        let mut listed = self.pods.lock().unwrap();
        *listed = pods.iter().map(pod).collect();
        self.listings.try_iter().count();
        drop(listed);
        (0..2).for_each(|_| self.listings.recv_timeout(DEADLINE).unwrap());
    }
}

impl Plugin {
    pub fn next_list(&mut self) -> Message {
        self.lists.next_message()
    }

    /// Those of the next list.
    pub fn healthy_ids(&mut self) -> Vec<String> {
        let devices = self.next_list().all(1);
        assert!(devices.iter().all(|device| ["Healthy", "Unhealthy"].contains(&&*device.text(2))));
        devices.iter().filter(|device| device.text(2) == "Healthy").map(|device| device.text(1)).collect()
    }

    /// Gives the CDI devices.
    pub fn allocate(&mut self, ids: &[String]) -> Result<Vec<String>, String> {
        let request = Message::default().with(1, Message::default().with_all(1, ids));
        let reply = self.calls.call("/v1beta1.DevicePlugin/Allocate", &request)?;
        Ok(reply.one(1).all(5).iter().map(|device| device.text(1)).collect())
    }
}
